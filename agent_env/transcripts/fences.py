"""Finds the fenced blocks of a model's text, which may have been cut anywhere."""

import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from agent_env.runs.truncation import TRUNCATION_MARK, has_truncation_mark

# Models also open a fence at the end of a sentence, and close one at the end of a line of code.
FENCE = re.compile(
    r"""(?<!`) (`{3,}+)
    (?: ( [\w+#.-]++ | [ ](?:python|cuda|cpp)\b ) (?:[ :][\w./="-]++)? [ \t]*+ $
      | [ \t]*+ (?:$|(?=</))
      | (?<=\n```)[ ] )""",
    re.MULTILINE | re.VERBOSE,
)


class FencedBlock(NamedTuple):
    code: str
    closed: bool
    start: int = 0

    @property
    def whole(self) -> bool:
        return self.closed and not has_truncation_mark(self.code)


def fenced_blocks(text: str) -> list[FencedBlock]:
    """A cut may take any number of fences away, so those after a truncation mark are paired anew."""
    if "```" not in text:
        return []
    marks = [mark.start() for mark in TRUNCATION_MARK.finditer(text)] if has_truncation_mark(text) else []
    parts = enumerate(pairwise([0, *marks, len(text)]))
    return [block for number, (start, end) in parts for block in _blocks_in(text, start, end, after_a_cut=number > 0)]


def _blocks_in(text: str, start: int, end: int, after_a_cut: bool) -> Iterator[FencedBlock]:
    fences, opening = list(FENCE.finditer(text, start, end)), None
    if after_a_cut and sum(1 for _ in takewhile(lambda fence: not fence[2], fences)) % 2:
        yield _block(text, start, fences.pop(0).start(), closed=True)
    for fence in fences:
        if opening and len(fence[1]) < len(opening[1]):
            continue
        if opening:
            yield _block(text, opening.end() + 1, fence.start(), closed=not fence[2])
        # A fence that names a language always opens, so a missing one spoils only its own block.
        opening = fence if fence[2] or not opening else None
    if opening and text[opening.end() : end].strip():
        yield _block(text, opening.end() + 1, end, closed=False)


def _block(text: str, start: int, end: int, closed: bool) -> FencedBlock:
    return FencedBlock(_dedented(text[start:end]), closed, start)


def _dedented(code: str) -> str:
    """A block inside a list item is indented as a whole."""
    return textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code
