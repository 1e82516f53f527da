"""Lays a draft out as a task's file."""

import re
import textwrap
from collections.abc import Iterable, Mapping

from agent_env.generation.draft import Draft, listed

LINE = 120
INDENT = " " * 4
IMPORTS = {
    "math.": "import math\n",
    "torch.": "import torch",
    "nn.": "import torch.nn as nn",
    "F.": "import torch.nn.functional as F",
}
LONG_DRAW = re.compile(r"\((.*)(\)\.\w+\(.*\),)")
LONG_LINE = re.compile(r"([\w.]+ = |return )(?:(nn\.\w+)\((.*)\)|(.*))")


def source_of(d: Draft, numbers: Mapping[str, int]) -> str:
    arguments = [name for name in numbers if re.search(rf"\b{name}\b", "\n".join(d.members))]
    lines = ["class Model(nn.Module):", _docstring(d), ""]
    if d.members:
        lines.append(_signature("__init__", (f"{name}: int" for name in arguments)))
        lines += [*_body(["super().__init__()", *d.members]), ""]
    lines += [_signature("forward", (value.name for value, _ in d.inputs)), *_body(_with_return(d)), "", ""]
    draws = [draw for _, draw in d.inputs]
    if len(returned := f"{INDENT}return [{', '.join(draws)}]") > LINE:
        returned = "\n".join([f"{INDENT}return [", *_body(f"{draw}," for draw in draws), f"{INDENT}]"])
    lines += ["def get_inputs():", returned, "", "", "def get_init_inputs():"]
    code = "\n".join([*lines, f"{INDENT}return [{', '.join(arguments)}]", ""])
    head = [line for name, line in IMPORTS.items() if re.search(rf"\b{re.escape(name)}", code)]
    head += ["", f"{', '.join(numbers)} = {', '.join(map(str, numbers.values()))}"]
    head += ["FIXED_INPUTS = [" + ", ".join(f'"{name}"' for name in d.fixed) + "]"] * bool(d.fixed)
    return "\n".join([*head, "", "", code])


def _docstring(d: Draft) -> str:
    steps = ", then ".join(d.titles)
    returns = [f"It returns {listed([value.name for value, _ in d.outputs])}."] if len(d.outputs) > 1 else []
    notes = " ".join([*dict.fromkeys(d.notes), *returns, *["It returns nothing."] * (not d.outputs)])
    paragraphs = [f'"""{steps[0].upper()}{steps[1:]}.', *[notes] * bool(notes)]
    text = "\n\n".join(
        textwrap.fill(each, LINE, initial_indent=INDENT, subsequent_indent=INDENT, break_on_hyphens=False)
        for each in paragraphs
    )
    return f'{text}"""' if len(text) <= LINE - 3 and "\n" not in text else f'{text}\n{INDENT}"""'


def _with_return(d: Draft) -> list[str]:
    if not d.outputs:
        return d.lines
    name, _, code = d.lines[-1].partition(" = ")
    if [text for _, text in d.outputs] == [name]:
        return [*d.lines[:-1], f"return {code}"]
    return [*d.lines, f"return {', '.join(text for _, text in d.outputs)}"]


def _signature(method: str, arguments: Iterable[str]) -> str:
    names = ["self", *arguments]
    if len(line := f"{INDENT}def {method}({', '.join(names)}):") <= LINE:
        return line
    return "\n".join([f"{INDENT}def {method}(", *(f"{INDENT * 2}{name}," for name in names), f"{INDENT}):"])


def _body(lines: Iterable[str]) -> list[str]:
    return [INDENT * 2 + part for line in lines for part in _wrapped(line)]


def _wrapped(line: str) -> list[str]:
    if len(INDENT * 2 + line) <= LINE:
        return [line]
    if found := LONG_DRAW.fullmatch(line):
        return ["(", INDENT + found[1], found[2]]
    if not (found := LONG_LINE.fullmatch(line)):
        return [line]
    start, layer, arguments, code = found.groups()
    return [f"{start}{layer or ''}(", INDENT + (arguments or code), ")"]
