"""Tells a reply's reasoning from its answer, where both are one text."""

import re
from bisect import bisect

from agent_env.transcripts.text_calls import parse_text_calls

TAG = re.compile(r"<(/?)(?:think|thinking|seed:think)>")


def split_reasoning(text: str, opened: bool = False) -> tuple[str, str]:
    """A chat template may have written the opening tag, and a cut may have taken the closing one.

    Args:
        opened: The prompt is known to end with the opening tag.
    """
    tags = list(TAG.finditer(text))
    if not tags:
        return (text.strip(), "") if opened else ("", text)
    # A call's code may hold anything.
    bounds = [at for call in parse_text_calls(text).calls if not call.cut for at in (call.span.start, call.span.stop)]
    tags = [tag for tag in tags if bisect(bounds, tag.start()) % 2 == 0]
    thoughts, answers = list[str](), list[str]()
    thinking, at = opened or bool(tags and tags[0][1]), 0
    for tag in tags:
        # Prose may mention the opening tag, so that counts only at the start of a line or after a call.
        before = text[at : tag.start()]
        opens = not tag[1] and (not before.strip() or before.endswith(("\n", ">")))
        if (thinking and tag[1]) or (opens and (not thinking or not before.strip())):
            (thoughts if thinking else answers).append(before)
            thinking, at = opens, tag.end()
    if not at and not thinking:
        return "", text
    (thoughts if thinking else answers).append(text[at:])
    return "\n\n".join(filter(None, map(str.strip, thoughts))), "".join(answers).lstrip()
