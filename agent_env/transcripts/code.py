"""Finds the code to score in a transcript, and whether the transcript was cut off."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from agent_env.runs.records import StoredSubmission
from agent_env.runs.truncation import has_truncation_mark
from agent_env.tasks.table import python_text
from agent_env.tools.schemas import SUBMIT
from agent_env.transcripts.blocks import DEFINES_MODEL, blocks_of, is_python, last_code_block
from agent_env.transcripts.records import Message, ParsedTranscript, ToolUse
from agent_env.transcripts.repair.search import restore_indentation
from agent_env.transcripts.workspace.replay import Replay


class FoundCode(NamedTuple):
    submissions: tuple[StoredSubmission, ...]
    notes: tuple[str, ...]
    """What was passed over, and why."""
    cut: str
    """What shows that the transcript is unfinished, if anything does."""


def find_code(transcript: ParsedTranscript, submit_tools: Collection[str] = ()) -> FoundCode:
    """`submit_tools` are other harnesses' names for the tool that submits."""
    notes: list[str] = []
    submit_tools, listed = {SUBMIT, *submit_tools}, transcript.submissions
    replay = Replay(transcript.uses if listed is None else (), submit_tools)
    submissions = []
    for submission in _calls(transcript, submit_tools, replay, notes) if listed is None else listed:
        if not transcript.verbatim and has_truncation_mark(submission.kernel_code):
            notes.append("a submission has a truncation mark")
        else:
            submissions.append(submission if transcript.verbatim else _repaired(submission))
    if not submissions and not transcript.ending:
        submissions = [_repaired(draft) for draft in _drafts(transcript, submit_tools, replay, notes)]
    ended = transcript.submissions or transcript.ending
    cut = transcript.cut or ("" if ended else _signs_of_a_cut(transcript.messages, submit_tools))
    return FoundCode(tuple(submissions), tuple(dict.fromkeys(notes)), cut)


def texts_of(message: Message) -> list[str]:
    """In the order in which they were written."""
    texts = (message.get(key) for key in ("reasoning_content", "reasoning", "content"))
    return [python_text(text) for text in texts if text and isinstance(text, str)]


def _calls(
    transcript: ParsedTranscript, submit_tools: Collection[str], replay: Replay, notes: list[str]
) -> Iterator[StoredSubmission]:
    if any(turn.malformed_calls for turn in transcript.turns):
        notes.append("a call's arguments are cut off or malformed")
    cut_replies = {turn.message for turn in transcript.turns if turn.cut}
    for number, use in enumerate(transcript.uses):
        if use.name not in submit_tools:
            continue
        code = _code_in(use.arguments)
        if code is None and (file := replay.submitted.get(number)):
            code = file.code
            notes.extend(filter(None, [file.problem]))
        # Some servers close the arguments of a call that they cut, so it looks whole.
        if code and use.message in cut_replies and not (DEFINES_MODEL.search(code) and is_python(code)):
            notes.append("a call's code is cut off")
        elif code is not None:
            yield StoredSubmission(kernel_code=code, message=use.message, call_id=use.id)
        elif not notes:
            notes.append(f"a call of {use.name} has no kernel_code")


def _code_in(arguments: dict[str, Any]) -> str | None:
    """Another harness may have had another name for the argument."""
    if isinstance(code := arguments.get("kernel_code"), str):
        return code
    found = [value for value in arguments.values() if isinstance(value, str) and DEFINES_MODEL.search(value)]
    if len(found) != 1:
        return None
    # A tool that takes a free answer gets a fenced block with prose around it.
    return found[0] if is_python(found[0]) else last_code_block(found[0]) or found[0]


def _drafts(
    transcript: ParsedTranscript, submit_tools: Collection[str], replay: Replay, notes: list[str]
) -> Iterator[StoredSubmission]:
    """One for each turn. Where an agent worked on a file, its prose only quotes from that."""
    prompts = [text for message in transcript.messages if message["role"] == "user" for text in texts_of(message)]
    file = replay.result("\n".join(prompts))
    given: dict[int, list[ToolUse]] = {}
    for number, use in enumerate(transcript.uses):
        if use.name not in submit_tools and number not in replay.followed:
            given.setdefault(use.message, []).append(use)
    for replies in _turns(transcript.messages):
        if file and file.message in replies:
            notes.append(file.problem or f"the code is the file {file.name}")
            if file.code is not None:
                yield StoredSubmission(kernel_code=file.code, message=file.message, draft=True)
        elif replay.writers.isdisjoint(replies):
            drafts = (_draft_in(transcript, index, given.get(index, []), notes) for index in reversed(replies))
            if draft := next(filter(None, drafts), None):
                yield draft


def _turns(messages: tuple[Message, ...]) -> Iterator[list[int]]:
    """The replies from one prompt or piece of feedback to the next. The result of a call is neither."""
    replies: list[int] = []
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            replies.append(index)
        elif replies and (message["role"] != "tool" or not messages[replies[-1]].get("tool_calls")):
            yield replies
            replies = []
    yield replies


def _draft_in(
    transcript: ParsedTranscript, index: int, uses: list[ToolUse], notes: list[str]
) -> StoredSubmission | None:
    messages = transcript.messages
    cut = bool(transcript.cut) and not any(each["role"] == "user" for each in messages[index:-1])
    texts = [(text, "") for text in texts_of(messages[index])]
    texts += [(python_text(code), use.name) for use in uses if (code := _code_in(use.arguments))]
    for text, tool in reversed(texts):
        if code := last_code_block(text, prompt=_prompt_of(messages, index), cut=cut, notes=notes):
            if tool:
                notes.append(f"the code was given to {tool}. If that tool submits, name it with --submit-tool")
            return StoredSubmission(kernel_code=code, message=index, draft=True)
    return None


def _prompt_of(messages: tuple[Message, ...], reply: int) -> str:
    return "".join(texts_of(messages[reply - 1])[-1:]) if reply else ""


def _repaired(submission: StoredSubmission) -> StoredSubmission:
    written = python_text(submission.kernel_code)
    code, repair = restore_indentation(written)
    changes = {} if repair == "none" else {"repair": repair, "original_code": written}
    return submission.model_copy(update={"kernel_code": code, **changes})


def _signs_of_a_cut(messages: tuple[Message, ...], submit_tools: Collection[str]) -> str:
    if not messages:
        return ""
    calls = {call["function"]["name"] for message in messages for call in message.get("tool_calls") or ()}
    last = messages[-1]
    if last["role"] != "assistant":
        # An episode ends on the answer to its last submission.
        replied = any(each["role"] == "assistant" for each in messages)
        if not calls.isdisjoint(submit_tools) or (last["role"] == "user" and replied):
            return ""
        return "it ends before the model's reply"
    if last.get("tool_calls"):
        names = [call["function"]["name"] for call in last["tool_calls"]]
        return "" if set(names) & set(submit_tools) else f"it ends on a call of {names[-1]}"
    if not (last.get("content") or "").strip():
        return "it ends in the model's reasoning" if texts_of(last) else ""
    blocks = blocks_of(python_text(last["content"]), _prompt_of(messages, len(messages) - 1))
    return "it ends inside a code block" if blocks and not blocks[-1].closed else ""
