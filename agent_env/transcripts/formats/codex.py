"""Codex's rollout files: items of the Responses API, each wrapped in a record or, in early versions, bare."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_env.tasks.rows import FileRow
from agent_env.transcripts.formats import responses
from agent_env.transcripts.formats.conversation import Conversation, text_of
from agent_env.transcripts.records import ParsedTranscript, Unreadable

Row = Mapping[str, Any]
RECORDS = ("session_meta", "response_item", "turn_context", "event_msg", "compacted")
ITEMS = ("message", "reasoning", *responses.CALLS, *responses.RESULTS)
FOLDER = re.compile(r"<environment_context>.*?<cwd>([^<\n]*)</cwd>", re.DOTALL)
NO_PATCHES = (
    "it is the output of `codex exec --json`, which leaves out what patches change. "
    "Pass the session's file in ~/.codex/sessions instead."
)


def is_row(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    is_record = value.get("type") in RECORDS and isinstance(value.get("payload"), Mapping)
    return is_record or value.get("record_type") == "state" or value.get("type") == "thread.started"


def starts_anew(row: Row, previous: Row) -> bool:
    return row.get("type") == "session_meta"


def is_message(row: Row) -> bool:
    return row.get("type") == "response_item"


def read_session(rows: list[FileRow], path: Path) -> ParsedTranscript:
    conversation, labels, items = Conversation("codex"), dict[str, Any](), list[Row]()

    def add_items() -> None:
        responses.add_items(conversation, items)
        items.clear()

    for row in rows:
        record = row.value if isinstance(row.value, Mapping) else {}
        kind, payload = record.get("type"), record.get("payload", record)
        if row.problem:
            add_items()
            conversation.damaged(row.line)
        elif kind == "thread.started":
            raise Unreadable(NO_PATCHES)
        elif kind in ("session_meta", "turn_context", None):
            if payload.get("cwd") not in (None, conversation.folder):
                add_items()
                conversation.folder = payload["cwd"]
            labels = {
                "name": labels.get("name") or payload.get("id"),
                "model": payload.get("model") or labels.get("model"),
            }
        elif kind == "event_msg" and payload.get("type") == "turn_aborted":
            add_items()
            conversation.cut = "its last turn was aborted"
        elif kind != "event_msg" and payload.get("type") in ITEMS:
            if payload.get("role") == "user" and (found := FOLDER.match(text_of(payload.get("content")))):
                conversation.folder = found[1]
            items.append(_with_plain_output(payload))
    add_items()
    return conversation.transcript(format="codex", **labels)


def _with_plain_output(item: Row) -> Row:
    """Some versions wrap a command's output in JSON, with its exit code."""
    with suppress(ValueError, TypeError, LookupError):
        wrapped = json.loads(item["output"])
        return {**item, "output": wrapped["output"], "status": "failed" if wrapped["metadata"]["exit_code"] else None}
    return item
