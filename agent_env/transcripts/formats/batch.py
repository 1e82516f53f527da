"""OpenAI's and Anthropic's batch files. A result holds no prompt, so it is joined with its request on `custom_id`."""

import json
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_env.transcripts.records import Unreadable

SCHEMA = """
CREATE TABLE requests (custom_id TEXT, folder TEXT, body TEXT, answered INTEGER DEFAULT 0);
CREATE INDEX requests_by_id ON requests (custom_id);
"""


def is_request(row: Any) -> bool:
    return isinstance(row, Mapping) and "custom_id" in row and isinstance(_body(row), Mapping)


def is_result(row: Mapping[str, Any]) -> bool:
    response, result = row.get("response"), row.get("result")
    return "custom_id" in row and (
        (isinstance(response, Mapping) and "body" in response)
        or (isinstance(result, Mapping) and "type" in result)
        or (not response and bool(row.get("error")))
    )


def reply_in(row: Mapping[str, Any]) -> Mapping[str, Any]:
    outcome = row.get("response") or row.get("result") or {}
    reply = outcome.get("body") or outcome.get("message") or {}
    error = row.get("error") or outcome.get("error") or reply.get("error")
    if error or not reply or outcome.get("status_code", 200) != 200:
        cause = error.get("message", error) if isinstance(error, Mapping) else error
        raise Unreadable(f"the request failed: {str(cause or outcome.get('status_code') or outcome.get('type'))[:200]}")
    return dict(reply)


class Requests:
    """In a temporary file, since results come in any order and a batch may not fit in memory."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(SCHEMA)

    def add(self, row: Mapping[str, Any], file: Path) -> None:
        values = (_key(row), ascii(file.parent), json.dumps(_body(row), default=str))
        self._database.execute("INSERT INTO requests (custom_id, folder, body) VALUES (?, ?, ?)", values)

    def answered_by(self, result: Mapping[str, Any], file: Path) -> Mapping[str, Any]:
        """Every batch has a `request-1`, so one of several is taken only if it alone lies beside the result."""
        query = "SELECT rowid, folder, body FROM requests WHERE custom_id = ?"
        found = self._database.execute(query, (_key(result),)).fetchall()
        found = [each for each in found if each[1] == ascii(file.parent)] or found
        if len({body for *_, body in found}) != 1:
            return {}
        self._database.executemany("UPDATE requests SET answered = 1 WHERE rowid = ?", [each[:1] for each in found])
        return dict(json.loads(found[0][2]))

    def was_answered(self, row: Mapping[str, Any], file: Path) -> bool:
        query = "SELECT 1 FROM requests WHERE custom_id = ? AND folder = ? AND answered"
        return bool(self._database.execute(query, (_key(row), ascii(file.parent))).fetchone())

    def close(self) -> None:
        self._database.close()


def _body(row: Mapping[str, Any]) -> Any:
    return row.get("body") if "url" in row or "method" in row else row.get("params")


def _key(row: Mapping[str, Any]) -> str:
    return ascii(str(row["custom_id"]))
