"""Splits Python into logical lines without looking at its indentation, which `tokenize` insists on."""

import re
from dataclasses import dataclass

TOKEN = re.compile(
    r"""
      (?P<string> \"\"\"(?:[^"\\]++|\\.|"(?!""))*+(?:\"\"\")? | '''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?
                | "(?:[^"\\\n]++|\\.)*+"? | '(?:[^'\\\n]++|\\.)*+'? )
    | (?P<comment> \#[^\n]*+ )
    | (?P<open> [(\[{] ) | (?P<close> [)\]}] )
    | (?P<joined> \\\n ) | (?P<newline> \n )
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class Line:
    """A statement, a header, a comment or a blank line."""

    rows: tuple[tuple[int, str], ...]
    """Each row with the number of brackets open at its start. A string never spans two: it stays in one, whole."""

    @property
    def text(self) -> str:
        return "".join(row for _, row in self.rows).strip(" \t\n")

    @property
    def margin(self) -> str:
        first = self.rows[0][1]
        return first[: len(first) - len(first.lstrip(" \t"))]

    @property
    def is_code(self) -> bool:
        return self.rows[0][1].lstrip()[:1] not in ("", "#")

    def indented(self, depth: int) -> str:
        return "".join(_indented(row, depth + brackets) for brackets, row in self.rows)


def logical_lines(source: str) -> list[Line]:
    lines: list[Line] = []
    rows: list[tuple[int, str]] = []
    start = brackets = row_brackets = 0
    for token in TOKEN.finditer(source):
        if token.lastgroup == "open":
            brackets += 1
        elif token.lastgroup == "close":
            brackets = max(0, brackets - 1)
        elif token.lastgroup in ("newline", "joined"):
            rows.append((row_brackets, source[start : token.end()]))
            start, row_brackets = token.end(), brackets or int(token.lastgroup == "joined")
            if not row_brackets:
                lines.append(Line(tuple(rows)))
                rows = []
    if start < len(source):
        rows.append((row_brackets, source[start:]))
    return [*lines, Line(tuple(rows))] if rows else lines


def _indented(row: str, depth: int) -> str:
    text = row.lstrip(" \t")
    return "    " * (depth - text.startswith((")", "]", "}"))) + text if text.strip() else row
