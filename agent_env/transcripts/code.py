"""Finds the code to score in a transcript, and whether the transcript was cut off."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from agent_env.runs.records import StoredSubmission
from agent_env.runs.truncation import has_truncation_mark
from agent_env.syntax import tree_of
from agent_env.tasks.table import python_text
from agent_env.tools.schemas import SUBMIT
from agent_env.transcripts.fences import FencedBlock, fenced_blocks
from agent_env.transcripts.records import Message, ParsedTranscript
from agent_env.transcripts.repair.search import restore_indentation

DEFINES_MODEL = re.compile(r"^[ \t]*+(?:class[ \t]+ModelNew\b|ModelNew[ \t]*=(?!=))", re.MULTILINE)
# `cat > kernel.py << 'EOF'` parses as Python too.
HERE_DOCUMENT = re.compile(r"""[^\n<]*+<< ?['"]?(\w++)[^\n]*+\n(.*?\n)\1$""", re.DOTALL | re.MULTILINE)


class FoundCode(NamedTuple):
    submissions: tuple[StoredSubmission, ...]
    notes: tuple[str, ...]
    """What was passed over, and why."""
    cut: str
    """What shows that the transcript is unfinished, if anything does."""


def find_code(transcript: ParsedTranscript) -> FoundCode:
    notes: list[str] = []
    submissions = []
    for submission in _calls(transcript, notes) if transcript.submissions is None else transcript.submissions:
        if not transcript.verbatim and has_truncation_mark(submission.kernel_code):
            notes.append("a submission has a truncation mark")
        else:
            submissions.append(submission if transcript.verbatim else _repaired(submission))
    if not submissions and (draft := _last_draft(transcript, notes)):
        submissions.append(draft)
    cut = transcript.cut or ("" if transcript.submissions else _signs_of_a_cut(transcript.messages))
    return FoundCode(tuple(submissions), tuple(dict.fromkeys(notes)), cut)


def texts_of(message: Message) -> list[str]:
    """In the order in which they were written."""
    texts = (message.get(key) for key in ("reasoning_content", "reasoning", "content"))
    return [python_text(text) for text in texts if text and isinstance(text, str)]


def _calls(transcript: ParsedTranscript, notes: list[str]) -> Iterator[StoredSubmission]:
    if any(turn.malformed_calls for turn in transcript.turns):
        notes.append("a call's arguments are cut off or are not a JSON object")
    cut_replies = {turn.message for turn in transcript.turns if turn.cut}
    for index, message in _replies(transcript):
        for call in message.get("tool_calls") or ():
            if call["function"]["name"] != SUBMIT:
                continue
            code = _code_in(json.loads(call["function"]["arguments"]))
            # Some servers close the arguments of a call that they cut, so it looks whole.
            if code and index in cut_replies and not (DEFINES_MODEL.search(code) and _is_python(code)):
                notes.append("a call's code is cut off")
            elif code is not None:
                yield StoredSubmission(kernel_code=code, message=index, call_id=call["id"])
            elif not notes:
                notes.append(f"a call of {SUBMIT} has no kernel_code")


def _is_python(code: str) -> bool:
    return tree_of(restore_indentation(python_text(code)).code) is not None


def _code_in(arguments: dict[str, Any]) -> str | None:
    """Another harness may have had another name for the argument."""
    if isinstance(code := arguments.get("kernel_code"), str):
        return code
    found = [value for value in arguments.values() if isinstance(value, str) and DEFINES_MODEL.search(value)]
    return found[0] if len(found) == 1 else None


def _last_draft(transcript: ParsedTranscript, notes: list[str]) -> StoredSubmission | None:
    for index, message in reversed(_replies(transcript)):
        for text in reversed([*texts_of(message), *_given_to_other_tools(message)]):
            if "ModelNew" in text and (code := _last_block(text, bool(transcript.cut), notes)):
                return _repaired(StoredSubmission(kernel_code=code, message=index, draft=True))
    return None


def _last_block(text: str, cut: bool, notes: list[str]) -> str | None:
    blocks = fenced_blocks(text)
    for block in reversed(blocks or [FencedBlock(text, closed=not cut)]):
        if not DEFINES_MODEL.search(block.code):
            continue
        if not block.whole:
            notes.append("a block that defines ModelNew is cut")
        # Without a fence, only parsing tells a file from prose around a part of one.
        elif blocks or _is_python(block.code):
            return block.code
        else:
            notes.append("ModelNew is defined outside any block, in text that is not Python")
    return None


def _given_to_other_tools(message: Message) -> Iterator[str]:
    """Agents of other harnesses write their kernel to a file, or hand it to a tool of another name."""
    for call in message.get("tool_calls") or ():
        if call["function"]["name"] != SUBMIT and (code := _code_in(json.loads(call["function"]["arguments"]))):
            written = HERE_DOCUMENT.match(code := python_text(code))
            yield written[2] if written else code


def _repaired(submission: StoredSubmission) -> StoredSubmission:
    written = python_text(submission.kernel_code)
    code, repair = restore_indentation(written)
    changes = {} if repair == "none" else {"repair": repair, "original_code": written}
    return submission.model_copy(update={"kernel_code": code, **changes})


def _replies(transcript: ParsedTranscript) -> list[tuple[int, Message]]:
    return [(index, message) for index, message in enumerate(transcript.messages) if message["role"] == "assistant"]


def _signs_of_a_cut(messages: tuple[Message, ...]) -> str:
    if not messages:
        return ""
    calls = [call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()]
    last = messages[-1]
    if last["role"] != "assistant":
        # An episode ends on the answer to its last submission.
        if SUBMIT in calls or (last["role"] == "user" and any(each["role"] == "assistant" for each in messages)):
            return ""
        return "it ends before the model's reply"
    if last.get("tool_calls"):
        names = [call["function"]["name"] for call in last["tool_calls"]]
        return "" if SUBMIT in names else f"it ends on a call of {names[-1]}"
    if not (last.get("content") or "").strip():
        return "it ends in the model's reasoning" if texts_of(last) else ""
    blocks = fenced_blocks(python_text(last["content"]))
    return "it ends inside a code block" if blocks and not blocks[-1].closed else ""
