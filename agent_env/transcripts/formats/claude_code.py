"""Claude Code's session files, and what it prints with `--output-format stream-json`."""

import heapq
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_env.tasks.rows import FileRow, read_rows
from agent_env.transcripts.formats import anthropic
from agent_env.transcripts.formats.conversation import Conversation, RawCall, objects_in, text_of
from agent_env.transcripts.records import ParsedTranscript
from agent_env.transcripts.workspace.editors import replaced
from agent_env.transcripts.workspace.files import CannotFollow

Row = Mapping[str, Any]


def is_row(value: Any) -> bool:
    if not isinstance(value, Mapping) or "type" not in value:
        return False
    in_a_session = bool(value.keys() & {"sessionId", "session_id"}) and bool(value.keys() & {"message", "uuid", "cwd"})
    return in_a_session or "leafUuid" in value or value["type"] in ("file-history-snapshot", "queue-operation")


def starts_anew(row: Row, previous: Row) -> bool:
    """A session that was resumed changes its id too, but goes on from its last message."""
    return not row.get("parentUuid") and _session(row) not in (None, _session(previous))


def is_message(row: Row) -> bool:
    return "message" in row and _session(row) is not None


def is_read_with_a_session(path: Path) -> bool:
    """A subagent's log, or anything else in the folder that a session keeps beside its file."""
    if os.path.isdir(path):
        return os.path.isdir(path / "subagents") and os.path.isfile(f"{path}.jsonl")
    if not path.match("agent-*.jsonl") or not is_row(first := next(read_rows(path), FileRow(0)).value):
        return False
    return os.path.isfile(path.with_name(f"{Path(str(_session(first))).name}.jsonl"))


def read_session(rows: list[FileRow], path: Path) -> ParsedTranscript:
    conversation, model, seen = Conversation("claude_code"), None, set[str]()
    reply: dict[str, Any] = {}
    rows = list(heapq.merge(rows, *map(read_rows, _subagents(rows, path)), key=_time))
    # A subagent's log that is read on its own is all the conversation that there is.
    has_main = any(
        not _is_aside(row.value) for row in rows if isinstance(row.value, Mapping) and "message" in row.value
    )

    def end_reply() -> None:
        if reply:
            anthropic.add_message(conversation, reply)
            reply.clear()

    for row in rows:
        entry = row.value if isinstance(row.value, Mapping) else {}
        message = entry.get("message")
        if row.problem:
            end_reply()
            conversation.damaged(row.line)
        if str(entry.get("uuid")) in seen:
            continue
        seen.update(filter(None, [entry.get("uuid")]))
        if entry.get("type") in ("user", "assistant") and isinstance(message, Mapping):
            content = message.get("content")
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else objects_in(content, "content")
            # Each block of a reply has a row of its own.
            if entry["type"] != "assistant" or message.get("id") != reply.get("id"):
                end_reply()
            if has_main and _is_aside(entry):
                end_reply()
                conversation.folder = entry.get("cwd") or conversation.folder
                _add_aside(conversation, blocks)
            elif entry.get("isApiErrorMessage") or message.get("model") == "<synthetic>":
                conversation.cut = text_of(blocks)[:200] if entry.get("isApiErrorMessage") else conversation.cut
            elif entry["type"] == "assistant":
                model = message.get("model") or model
                reply.update(message, role="assistant", content=[*reply.get("content", ()), *blocks])
            else:
                anthropic.add_message(conversation, {"role": "user", "content": blocks})
            _note_file(conversation, blocks, entry.get("toolUseResult") or entry.get("tool_use_result"))
        elif entry.get("type") == "result" and entry.get("is_error"):
            end_reply()
            conversation.cut = f"the session ended with {entry.get('subtype')}"
        conversation.folder = entry.get("cwd") or conversation.folder
    end_reply()
    name = next(filter(None, (_session(row.value) for row in rows if isinstance(row.value, Mapping))), None)
    return conversation.transcript(format="claude_code", model=model, name=name)


def _session(row: Row) -> Any:
    return row.get("sessionId") or row.get("session_id")


def _time(row: FileRow) -> str:
    return str(row.value.get("timestamp", "")) if isinstance(row.value, Mapping) else ""


def _is_aside(entry: Row) -> bool:
    return bool(entry.get("isSidechain") or entry.get("parent_tool_use_id"))


def _subagents(rows: Iterable[FileRow], path: Path) -> Iterator[Path]:
    """Their logs lie in the session's folder, and before version 2.1 beside its file."""
    yield from sorted(path.with_suffix("").glob("subagents/**/agent-*.jsonl"))
    results = (row.value.get("toolUseResult") for row in rows if isinstance(row.value, Mapping))
    names = {
        Path(f"agent-{each['agentId']}.jsonl").name
        for each in results
        if isinstance(each, Mapping) and "agentId" in each
    }
    yield from filter(os.path.isfile, map(path.with_name, sorted(names)))


def _add_aside(conversation: Conversation, blocks: list[dict[str, Any]]) -> None:
    for block in blocks:
        if block.get("type") == "tool_use":
            conversation.note_call(RawCall(block.get("name"), block.get("input") or {}, block.get("id")))
        elif block.get("type") == "tool_result":
            conversation.note_result(
                block.get("tool_use_id"), text_of(block.get("content")), bool(block.get("is_error"))
            )


def _note_file(conversation: Conversation, blocks: list[dict[str, Any]], result: Any) -> None:
    """The log has the whole file with each edit and each full read, whoever changed it in between."""
    calls = [block.get("tool_use_id") for block in blocks if block.get("type") == "tool_result"]
    if len(calls) != 1 or not isinstance(result, Mapping):
        return
    before, read = result.get("originalFile") or result.get("originalFileContents"), result.get("file")
    if isinstance(read, Mapping) and isinstance(read.get("content"), str):
        if read.get("startLine") == 1 and read.get("numLines") == read.get("totalLines"):
            conversation.note_file(calls[0], str(read.get("filePath")), read["content"])
    elif isinstance(before, str) and "content" not in result:
        with suppress(CannotFollow):
            for edit in objects_in(result.get("edits"), "edits") or [dict(result)]:
                before = replaced(before, edit)
            conversation.note_file(calls[0], str(result.get("filePath")), before)
