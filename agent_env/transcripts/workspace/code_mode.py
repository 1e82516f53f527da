"""Codex's `exec` tool, in which a model calls its other tools from JavaScript."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from agent_env.transcripts.workspace.patches import BEGIN, END

LITERAL = re.compile(
    r"""//[^\n]*+ | (?P<command>\b(?:cmd|command)["']?\s*:\s*)?(?P<raw>String\.raw)?
    (?P<text>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\]|\\.)*+`)(?P<joined>\s*\+)?""",
    re.VERBOSE | re.DOTALL,
)
ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "\n": ""}


class InnerCall(NamedTuple):
    is_patch: bool
    text: str
    literal: bool
    """The script hands it on as it stands."""


def inner_calls(script: str) -> Iterator[InnerCall]:
    """The patches and shell commands that the script spells out, in their order."""
    for found in LITERAL.finditer(script):
        if not found["text"]:
            continue
        text = found["text"][1:-1]
        literal = not found["joined"] and not (found["text"][0] == "`" and re.search(r"(?<!\\)\$\{", text))
        text = text if found["raw"] else ESCAPE.sub(_unescaped, text)
        if found["command"]:
            yield InnerCall(False, text, literal)
        elif text.lstrip().startswith(BEGIN) and END in text:
            yield InnerCall(True, text, literal)
        elif "*** Update File: " in text or "*** Add File: " in text:
            yield InnerCall(True, f"{text}\n{END}", False)


def _unescaped(escape: re.Match[str]) -> str:
    return ESCAPED.get(escape[3], escape[3]) if escape[3] else chr(int(escape[1] or escape[2], 16))
