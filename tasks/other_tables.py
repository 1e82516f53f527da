"""Rewrites the rows of KernelBook's, Dr. Kernel's and CUDA-Agent's tables as rows of ours. Pure."""

import ast
import hashlib
import json
import keyword
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent_env.syntax import tree_of


def in_our_columns(row: dict[str, Any]) -> dict[str, Any]:
    """For a row that has no id. Its own `code` and `domain` win over what is found here."""
    found: dict[str, Any] = {}
    if isinstance(source := object_in(row.get("reward_model")).get("ground_truth"), str):
        extra = object_in(row.get("extra_info"))
        found = {"code": source, "uuid": extra.get("uuid"), "entry_point": extra.get("entry_point")}
    elif "ops" in row and "data_source" in row:
        source = row.get("code")
    if isinstance(source, str):
        found["domain"] = row.get("data_source")
        if found.get("uuid") is None:
            # Not the row's number, which would change when the table is shuffled or filtered.
            found["uuid"] = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]
    return row | {name: value for name, value in found.items() if row.get(name) is None}


def with_model(source: str, entry_point: object) -> str:
    """KernelBook's class has its own name, and `get_init_inputs` gives `[args, kwargs]`. A `Model` is added for it."""
    if not isinstance(entry_point, str) or not entry_point.isidentifier():
        return source
    classes = re.findall(r"^class (\w+)", source, re.MULTILINE)
    if entry_point not in classes or ("Model" in classes and not _init_inputs_of(source)):
        return source
    if "Model" in classes:
        source, entry_point = (re.sub(r"\bModel\b", "OriginalModel", each) for each in (source, entry_point))
    if not (found := _init_inputs_of(source)):
        return f"{source.rstrip()}\n\n\nclass Model({entry_point}):\n    pass\n"
    function, positional, named = found
    lines = re.split(r"(?<=\n)", source)
    del lines[function.lineno - 1 : function.end_lineno]
    names = [f"arg{at}" for at in range(len(positional))]
    passed = ", ".join([*names, *(f"{name}={name}" for name in named)])
    return (
        f"{''.join(lines).rstrip()}\n\n\nclass Model({entry_point}):\n"
        f"    def __init__({', '.join(['self', *names, *named])}):\n        super().__init__({passed})\n\n\n"
        f"def get_init_inputs():\n    return [{', '.join(map(ast.unparse, [*positional, *named.values()]))}]\n"
    )


def _init_inputs_of(source: str) -> tuple[ast.FunctionDef, list[ast.expr], dict[str, ast.expr]] | None:
    tree = tree_of(source)
    for node in reversed(tree.body if tree else ()):
        match node:
            case ast.FunctionDef("get_init_inputs", body=[ast.Return(ast.List([ast.List(args), ast.Dict() as named]))]):
                names = [str(getattr(key, "value", "")) for key in named.keys]
                if all(name.isidentifier() and not keyword.iskeyword(name) for name in names):
                    return node, args, dict(zip(names, named.values, strict=True))
    return None


def object_in(cell: object) -> Mapping[str, Any]:
    """The cell, or the JSON text in it. Empty if that is no object."""
    if isinstance(cell, str):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    return cell if isinstance(cell, Mapping) else {}
