"""Finds the headings that say who speaks in a text log."""

import re
from bisect import bisect
from typing import NamedTuple

from agent_env.transcripts.fences import fenced_blocks

# Nothing else looks like these, so they count even after a fence that was never closed.
CERTAIN = re.compile(
    r"""^(?P<role>reasoning|system|user|assistant)[^\S\n]*+$
    # A narrower encoding makes something else of the arrow.
    | ^(?P<kind>call|result)[^\S\n]*+(?:->|<-|[^\x00-\x7f]{1,3}|\?)[^\S\n]*+(?P<tool>[\w.-]++)[^\S\n]*+$
    | <\|im_start\|>(?P<chatml>system|user|assistant|tool)$
    | <\|start_header_id\|>(?P<llama>system|user|assistant|ipython)<\|end_header_id\|>
    | <start_of_turn>(?P<gemma>user|model)$
    | <[|\uff5c](?P<token>(?i:system|user|assistant))[|\uff5c]>""",
    re.MULTILINE | re.VERBOSE,
)
END_OF_TURN = re.compile(r"(?:<\|(?:im_end|eot_id|end)\|>|<end_of_turn>)\Z")
ROLES = {
    **dict.fromkeys(("system", "system prompt", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    "assistant": "assistant",
}
# Prompts and answers also have sections of these names, so they count only where no surer word does.
ASKING = ("prompt", "instruction", "question", "input", "you", "you said")
ANSWERING = ("response", "completion", "answer", "output", "model", "ai", "gpt", "chatgpt", "chatgpt said", "claude")
OTHER_NAMES = {"ipython": "tool", "model": "assistant"}
# Such as `User:`, `## User`, `**User:** Hello`, `[user]`, `=== USER ===`, `12:30:01 User:` and `Assistant (turn 2):`.
DECORATED = re.compile(
    rf"""^(?![ \t]*+(?:\d++[.)]|[-*+])[ ])  # not an item of a list
    (?:[^\w\n]|[\d_]|(?<=\d)[TZ]){{0,48}}+
    (?P<word>{"|".join(map(re.escape, sorted([*ROLES, *ASKING, *ANSWERING], key=len, reverse=True)))})
    (?:[ ]\#?\d++|[ ]?\([^()\n]{{0,60}}\))?
    (?:[^\w\n`]{{0,48}}+_{{0,2}}$|(?:[*_]{{0,2}}\]?:[*_]{{0,2}}|\])[^\S\n])""",
    re.MULTILINE | re.VERBOSE | re.IGNORECASE,
)


class Heading(NamedTuple):
    start: int
    end: int
    kind: str
    tool: str = ""


def headings_in(text: str) -> list[Heading]:
    certain = []
    for found in CERTAIN.finditer(text):
        name = next(filter(None, found.groups())).lower()
        certain.append(Heading(*found.span(), OTHER_NAMES.get(name, name), found["tool"] or ""))
    # A log has one way to name its speakers, and any other is then a quotation.
    if any(heading.kind in ROLES for heading in certain):
        return certain
    return sorted([*certain, *_decorated(text)])


def _decorated(text: str) -> list[Heading]:
    found = [Heading(*match.span(), match["word"].lower()) for match in DECORATED.finditer(text)]
    if found and (bounds := _bounds_of_code(text)):
        found = [heading for heading in found if bisect(bounds, heading.start) % 2 == 0]
    words, roles = [heading.kind for heading in found], dict(ROLES)
    first_line = len(text) - len(text.lstrip())
    asks = next((heading for heading in found if ROLES.get(heading.kind) != "system"), None)
    # Answers often describe a kernel's input and output, though not on their first line.
    if asks and asks.kind in ASKING and (asks.kind != "input" or asks.start <= first_line):
        is_answered = not {"assistant", *ANSWERING}.isdisjoint(words)
        roles |= {asks.kind: "user"} if is_answered and {"user", "human"}.isdisjoint(words) else {}
    if "assistant" not in words and any(roles.get(word) == "user" for word in words):
        roles |= dict.fromkeys([word for word in words if word in ANSWERING][-1:], "assistant")
    headings = [heading._replace(kind=roles[heading.kind]) for heading in found if heading.kind in roles]
    # Otherwise they are lines of an answer, such as `System: Linux`.
    is_a_log = any(heading.kind == "assistant" or heading.start <= first_line for heading in headings)
    return headings if is_a_log else []


def _bounds_of_code(text: str) -> list[int]:
    """Where each closed block starts and ends, since `# Model` is also a comment."""
    return [at for block in fenced_blocks(text) if block.closed for at in (block.start, block.end)]
