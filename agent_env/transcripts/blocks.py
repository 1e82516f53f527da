"""Finds the code block that a reply hands in."""

import re

from agent_env.syntax import tree_of
from agent_env.tasks.table import python_text
from agent_env.transcripts.fences import FENCE, FencedBlock, fenced_blocks
from agent_env.transcripts.repair.search import restore_indentation

DEFINES_MODEL = re.compile(r"^[^\S\n]*+(?:class[^\S\n]+ModelNew\b|ModelNew[^\S\n]*=(?!=))", re.MULTILINE)


def last_code_block(text: str, *, prompt: str = "", cut: bool = False, notes: list[str] | None = None) -> str | None:
    """The last whole block that defines `ModelNew`, or the whole reply if that is such a file.

    Args:
        prompt: The text that the reply continues, which may have opened its first fence.
        cut: The reply was cut off, so only a closing fence shows that code is whole.
        notes: Gets what was passed over, and why.
    """
    text, notes = python_text(text), [] if notes is None else notes
    blocks = [block for block in blocks_of(text, prompt, cut) if DEFINES_MODEL.search(block.code)]
    for block in reversed(blocks):
        if block.whole:
            return block.code
        notes.append("a block that defines ModelNew is cut")
    if not blocks and DEFINES_MODEL.search(text):
        # Without a fence, only parsing tells a file from prose around a part of one.
        if not is_python(text):
            notes.append("ModelNew is defined outside any block, in text that is not Python")
        elif FencedBlock(text, closed=not cut).whole:
            return text
    return None


def blocks_of(text: str, prompt: str = "", cut: bool = False) -> list[FencedBlock]:
    """A reply may begin inside a block, whether or not the log holds the prompt that opened it."""
    fence = FENCE.search(text)
    if not fence or not fence[2]:
        head, rest = (text[: fence.start()], text[fence.end() :]) if fence else (text, "")
        for start in dict.fromkeys((_code_left_open(prompt), "")):
            if head.strip() and DEFINES_MODEL.search(start + head) and is_python(start + head):
                return [FencedBlock(start + head, closed=bool(fence) or not cut), *fenced_blocks(rest)]
    return fenced_blocks(text)


def is_python(code: str) -> bool:
    return tree_of(restore_indentation(python_text(code)).code) is not None


def _code_left_open(prompt: str) -> str:
    """The start of a file for the model to complete. A whole one is an example whose fence was forgotten."""
    blocks = fenced_blocks(prompt)
    if not blocks or blocks[-1].closed:
        return ""
    code = blocks[-1].code
    return "" if DEFINES_MODEL.search(code) and "def forward" in code and is_python(code) else code
