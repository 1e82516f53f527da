"""Finds the fenced blocks of a model's text, which may have been cut anywhere."""

import re
import textwrap
from typing import NamedTuple

# Models also open a fence at the end of a sentence, and close one at the end of a line of code.
FENCE = re.compile(
    r"""(?<!`) (`{3,}+)
    (?: ( [\w+#.-]++ | [ ](?:python|cuda|cpp)\b ) (?:[ :][\w./="-]++)? [ \t]*+ $
      | [ \t]*+ (?:$|(?=</))
      | (?<=\n```)[ ] )""",
    re.MULTILINE | re.VERBOSE,
)
_WORD, _UNIT = "(?:omitted|truncated|elided)", "(?:chars|characters|lines|tokens|bytes)"
_AMOUNT = rf"(?:{_WORD}:? \d[\d,]{{0,15}} {_UNIT}|\d[\d,]{{0,15}} (?:more )?{_UNIT} {_WORD})"
# A comment such as "// bounds check omitted" is the model's own. A logger's mark has brackets, and dots or a count.
TRUNCATION_MARK = re.compile(
    rf"[\[(<][ .…]{{0,5}}{_AMOUNT}[ .…]{{0,5}}[\])>]|(?:\.\.\.|…) ?(?:[\[(<] ?truncated ?[\])>]|{_AMOUNT})"
    r"|\[(?:\.\.\.|…) ?truncated[ .…]{0,5}\]|^\[truncated\]$",
    re.IGNORECASE | re.MULTILINE,
)


class Block(NamedTuple):
    code: str
    closed: bool

    @property
    def whole(self) -> bool:
        return self.closed and not has_truncation_mark(self.code)


def has_truncation_mark(text: str) -> bool:
    lowered = text.lower()
    return any(word in lowered for word in ("omitted", "truncated", "elided")) and bool(TRUNCATION_MARK.search(text))


def fenced_blocks(text: str) -> list[Block]:
    blocks: list[Block] = []
    opening = None
    for fence in FENCE.finditer(text) if "```" in text else ():
        if opening and len(fence[1]) < len(opening[1]):
            continue
        if opening:
            blocks.append(Block(_dedented(text[opening.end() + 1 : fence.start()]), closed=not fence[2]))
        # A fence that names a language always opens, so a cut that took one fence away spoils only its own block.
        opening = fence if fence[2] or not opening else None
    if opening and text[opening.end() :].strip():
        blocks.append(Block(_dedented(text[opening.end() + 1 :]), closed=False))
    return blocks


def _dedented(code: str) -> str:
    """A block inside a list item is indented as a whole."""
    return textwrap.dedent(code) if code.lstrip("\n").startswith((" ", "\t")) else code


def fenced(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}python\n{code.rstrip()}\n{fence}"
