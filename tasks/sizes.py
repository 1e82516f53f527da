"""Finds the sizes in a task's text, and writes other numbers in their place."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

PLACEHOLDER = re.compile(r"\{(\w+)\}")
OTHER_STATEMENT = re.compile(rb"\n(?![\s#@)]|def |class |BACKWARD = True\n|$)")


class SizeLiteral(NamedTuple):
    start: int
    end: int
    name: str
    value: int


class SizedSource:
    """A size is a whole number that is assigned to its name at the top level, or that stands where a snippet says."""

    def __init__(self, source: str, names: Sequence[str], snippets: Sequence[str]) -> None:
        # Python's parser counts columns in bytes.
        self._text, self._names = source.encode(), names
        found = [*_assigned(self._text), *(literal for snippet in snippets for literal in _shown(self._text, snippet))]
        self._literals = sorted({literal for literal in found if literal.name in names}, reverse=True)
        self.written = tuple(map(self._value_of, names))

    def filled(self, values: Sequence[int]) -> str:
        text, value_of = self._text, dict(zip(self._names, values, strict=True))
        for start, end, name, written in self._literals:
            if value_of[name] != written:
                text = b"%b%d%b" % (text[:start], value_of[name], text[end:])
        return text.decode()

    def _value_of(self, name: str) -> int:
        values = {literal.value for literal in self._literals if literal.name == name}
        if len(values) != 1:
            raise ValueError(f"the task must set {name} to one whole number, as in `{name} = 1024` at its top level")
        return values.pop()


def _assigned(text: bytes) -> Iterator[SizeLiteral]:
    try:
        tree = _head_of(text) or ast.parse(text)
    except SyntaxError as error:
        raise ValueError(f"its task is not Python: line {error.lineno}: {error.msg}") from error
    lines = [0, *(newline.end() for newline in re.finditer(b"\n", text))]
    for statement in tree.body:
        if not isinstance(statement, ast.Assign):
            continue
        for name, number in zip(_elements(statement.targets[0]), _elements(statement.value), strict=False):
            if isinstance(name, ast.Name) and isinstance(number, ast.Constant) and type(number.value) is int:
                line = lines[number.lineno - 1]
                yield SizeLiteral(line + number.col_offset, line + (number.end_col_offset or 0), name.id, number.value)


def _head_of(text: bytes) -> ast.Module | None:
    """What comes before the first class, if only definitions follow. That is ten times quicker to parse than all."""
    head, found, rest = text.partition(b"\nclass ")
    with suppress(SyntaxError):
        return ast.parse(head) if found and not OTHER_STATEMENT.search(rest) else None
    return None


def _shown(text: bytes, snippet: str) -> Iterator[SizeLiteral]:
    parts = PLACEHOLDER.split(snippet)
    matches = list(re.finditer(rb"(\d+)".join(re.escape(part.encode()) for part in parts[::2]), text))
    if len(matches) != 1:
        raise ValueError(f"{snippet!r} must occur once in the task, and occurs {len(matches)} times")
    for group, name in enumerate(parts[1::2], 1):
        yield SizeLiteral(*matches[0].span(group), name, int(matches[0][group]))


def _elements(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]
