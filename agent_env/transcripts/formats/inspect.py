"""Inspect's logs: `.eval` archives, and the same as JSON."""

import json
import re
import sys
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agent_env.tasks.rows import MAX_ROW_MB, FileRow
from agent_env.tasks.table import id_text
from agent_env.transcripts.formats import chat
from agent_env.transcripts.formats.conversation import Conversation, number_in, objects_in, text_of
from agent_env.transcripts.records import ParsedTranscript

Document = Mapping[str, Any]
# An evaluation that never finished has only the second.
HEADERS = ("header.json", "_journal/start.json")
ATTACHMENT = re.compile(r"(?:attachment|tc)://(\w+)")
GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}


def is_log(value: Any) -> bool:
    return (
        isinstance(value, Mapping) and isinstance(value.get("eval"), Mapping) and isinstance(value.get("samples"), list)
    )


def is_sample(document: Document) -> bool:
    return document.keys() >= {"id", "epoch", "target", "messages"}


def with_header(sample: Document, header: Document) -> Document:
    return {**sample, "model": header["eval"].get("model")}


def archive_rows(path: Path) -> Iterator[FileRow]:
    """A row for each sample, one at a time. Never raises: what can't be read is a row with a `problem`."""
    # Inspect compresses with zstd, which `zipfile` reads from Python 3.14 on.
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:
        from backports.zstd import ZstdError, zipfile

    damage = (zipfile.BadZipFile, ZstdError, zlib.error, OSError, EOFError, ValueError, LookupError, RuntimeError)

    def read(name: str) -> Any:
        if archive.getinfo(name).file_size > MAX_ROW_MB << 20:
            raise ValueError(f"it is larger than {MAX_ROW_MB} MB")
        return json.loads(archive.read(name))

    try:
        with zipfile.ZipFile(path) as archive:
            # A sample that was logged again is in the archive twice, and its name gives the later one.
            names = dict.fromkeys(archive.namelist())
            header = read(next((name for name in HEADERS if name in names), HEADERS[0]))
            for name in (name for name in names if name.startswith("samples/") and name.endswith(".json")):
                try:
                    yield FileRow(0, with_header(read(name), header))
                except (*damage, TypeError) as error:
                    yield FileRow(0, problem=f"{name} can't be read: {error}")
    except damage as error:
        yield FileRow(0, problem=f"it is not a whole Inspect log: {error}")


def read_sample(sample: Document) -> ParsedTranscript:
    conversation, output = Conversation("inspect"), sample.get("output") or {}
    for message in objects_in(_resolved(sample["messages"], sample.get("attachments") or {}), "messages"):
        chat.add_message(conversation, _as_chat(message))
    for choice in objects_in(output.get("choices"), "choices")[:1]:
        conversation.stopped(choice.get("stop_reason"), output.get("usage"))
    if error := sample.get("error"):
        conversation.cut = f"the sample failed: {str(error.get('message'))[:200]}"
    elif limit := sample.get("limit"):
        conversation.cut = f"the sample reached its {limit.get('type')} limit"
    values = [score.get("value") for score in (sample.get("scores") or {}).values()]
    scores = [GRADES.get(str(value), number_in(value)) for value in values]
    return conversation.transcript(
        name=id_text(sample["id"]),
        model=sample.get("model") or output.get("model") or None,
        score=next((score for score in scores if score is not None), None),
    )


def _as_chat(message: Document) -> Document:
    parts = message["content"] if isinstance(message.get("content"), list) else []
    # Redacted reasoning is ciphertext.
    thoughts = [part.get("summary" if part.get("redacted") else "reasoning") for part in parts]
    if error := message.get("error"):
        return {**message, "content": text_of([error.get("message"), text_of(message["content"])]), "is_error": True}
    return {**message, "reasoning_content": text_of(thoughts)}


def _resolved(value: Any, attachments: Document) -> Any:
    """Long texts are stored once, and named by their hash."""
    if isinstance(value, list):
        return [_resolved(each, attachments) for each in value]
    if isinstance(value, dict):
        return {key: _resolved(each, attachments) for key, each in value.items()}
    return (
        attachments.get(found[1], value) if isinstance(value, str) and (found := ATTACHMENT.fullmatch(value)) else value
    )
