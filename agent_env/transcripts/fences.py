"""Finds the fenced blocks of a model's text, which may have been cut anywhere."""

import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import NamedTuple

from agent_env.runs.truncation import TRUNCATION_MARK, has_truncation_mark

# Models also open a fence at the end of a sentence, and close one at the end of a line of code. Tildes are a fence
# only on a line of their own, since compilers underline with them.
FENCE = re.compile(
    r"""(?: (?<!`) (?=`) | ^[^\S\n]*+ (?=~) ) (`{3,}+|~{3,}+)
    (?: ( [\w+#.-]++ | [ ](?:python|cuda|cpp)\b ) (?:[ :][\w./="-]++)? [^\S\n]*+ $
      | [^\S\n]*+ (?:$|(?=</))
      | (?<=\n```)[ ] )""",
    re.MULTILINE | re.VERBOSE,
)


class FencedBlock(NamedTuple):
    code: str
    closed: bool
    start: int = 0
    end: int = 0

    @property
    def whole(self) -> bool:
        return self.closed and not has_truncation_mark(self.code)


def fenced_blocks(text: str, *, verbatim: bool = False) -> list[FencedBlock]:
    """A cut may take any number of fences away, so those after a truncation mark are paired anew.

    `verbatim`: no logger has had the text, so whatever looks like a mark is the model's own.
    """
    if "```" not in text and "~~~" not in text:
        return []
    was_cut = not verbatim and has_truncation_mark(text)
    marks = [mark.start() for mark in TRUNCATION_MARK.finditer(text)] if was_cut else []
    parts = enumerate(pairwise([0, *marks, len(text)]))
    return [block for number, (start, end) in parts for block in _blocks_in(text, start, end, after_a_cut=number > 0)]


def _blocks_in(text: str, start: int, end: int, after_a_cut: bool) -> Iterator[FencedBlock]:
    fences, opening = list(FENCE.finditer(text, start, end)), None
    last_tildes = next((fence for fence in reversed(fences) if "~" in fence[1]), None)
    if after_a_cut and sum(1 for _ in takewhile(lambda fence: not fence[2], fences)) % 2:
        yield _block(text, start, fences.pop(0).start(), closed=True)
    for fence in fences:
        if _is_only_text(fence, opening, last_tildes):
            continue
        if opening:
            yield _block(text, opening.end() + 1, fence.start(), closed=not fence[2])
        # A fence that names a language always opens, so a missing one spoils only its own block.
        opening = fence if fence[2] or not opening else None
    if opening and text[opening.end() : end].strip():
        yield _block(text, opening.end() + 1, end, closed=False)


def _is_only_text(fence: re.Match[str], opening: re.Match[str] | None, last_tildes: re.Match[str] | None) -> bool:
    if not opening:
        return fence is last_tildes and not fence[2]
    if fence[1][0] == opening[1][0]:
        return len(fence[1]) < len(opening[1])
    # Bare tildes may have been a heading's underline, which must not hide the blocks that follow it.
    return "~" in fence[1] or bool(opening[2]) or not fence[2]


def _block(text: str, start: int, end: int, closed: bool) -> FencedBlock:
    return FencedBlock(_dedented(text[start:end]), closed, start, end)


def _dedented(code: str) -> str:
    """A block inside a list item is indented as a whole."""
    return textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code
