"""Holds an export's rows on disk until all are known, so that de-duplication and caps take flat memory."""

import json
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agent_env.exports.manifest import Dropped, ExportTarget, Lengths
from agent_env.exports.rows import ExportRow
from agent_env.exports.selection import REASONS

SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE rows (
    id INTEGER PRIMARY KEY, identity TEXT UNIQUE, names TEXT, task TEXT, target TEXT, label INT,
    priority REAL, length INT, reward_formula TEXT, judge_rules INT
);
CREATE TABLE lines (id INTEGER PRIMARY KEY, line BLOB);
"""
# Labels take turns, so that a cap doesn't leave a task with only one of them.
OVER_THE_CAP = """
CREATE TABLE surplus AS SELECT id FROM (
    SELECT id, row_number() OVER (PARTITION BY task ORDER BY turn, label DESC) AS place FROM (
        SELECT id, task, label, row_number() OVER (PARTITION BY task, label ORDER BY priority DESC, id) AS turn
        FROM rows
    )
) WHERE place > ?
"""
EXAMPLES = 20
# Arrow refuses half of a surrogate pair, and `str.splitlines` breaks a line at each of the other three.
UNSAFE = re.compile("[\ud800-\udfff\x85\u2028\u2029]")
CONVERSATION = ("messages", "prompt", "completion", "chosen")


class RowStore:
    def __init__(self, file: Path) -> None:
        # No other process opens it, and the export's file system may have no locks.
        self.database = sqlite3.connect(f"{file.absolute().as_uri()}?nolock=1", uri=True)
        self.database.executescript(SCHEMA)
        self.largest_row_bytes = 0
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, row: ExportRow, *names: str, tf32: bool, identity: str | None, priority: float = 0.0) -> None:
        """`names` are what the row was made from. Of rows with one identity the first stays. A cap goes by priority."""
        cells = vars(row)
        task, target = row.task_sha256, json.dumps([row.device, row.hardware, row.baseline, row.baseline_mode, tf32])
        kind = row.reward_formula, row.judge_rules
        length = _characters([cells.get(column) for column in CONVERSATION])
        added = self.database.execute(
            "INSERT OR IGNORE INTO rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (identity, json.dumps(names), task, target, cells.get("label"), priority, length, *kind),
        )
        if added.rowcount:
            line = json_line(cells)
            self.database.execute("INSERT INTO lines VALUES (?, ?)", (added.lastrowid, line))
            self.largest_row_bytes = max(self.largest_row_bytes, len(line))
        else:
            self.drop("duplicate", *names)

    def drop(self, reason: str, *names: str) -> None:
        self._counts[reason] += len(names)
        self._examples[reason] += names[: EXAMPLES - len(self._examples[reason])]

    def cap(self, per_task: int) -> None:
        self.database.execute(OVER_THE_CAP, (min(per_task, len(self)),))
        for (names,) in self.database.execute("SELECT names FROM surplus JOIN rows USING (id)"):
            self.drop("over_max_per_task", *json.loads(names))
        self.database.execute("DELETE FROM rows WHERE id IN (SELECT id FROM surplus)")

    def __iter__(self) -> Iterator[bytes]:
        return (line for (line,) in self.database.execute("SELECT line FROM rows JOIN lines USING (id) ORDER BY id"))

    def __len__(self) -> int:
        return self._number("SELECT count(*) FROM rows")

    def dropped(self) -> dict[str, Dropped]:
        return {
            reason: Dropped(count=count, why=REASONS[reason], examples=tuple(self._examples[reason]))
            for reason, count in self._counts.most_common()
        }

    def tasks(self) -> int:
        return self._number("SELECT count(DISTINCT task) FROM rows")

    def labels(self) -> dict[str, int]:
        query = "SELECT count(*) FROM rows WHERE label = ?"
        return {"true": self._number(query, True), "false": self._number(query, False)}

    def targets(self) -> Iterator[ExportTarget]:
        for target, rows in self.database.execute("SELECT target, count(*) FROM rows GROUP BY 1 ORDER BY 2 DESC"):
            device, hardware, baseline, mode, tf32 = json.loads(target)
            if hardware and mode:
                yield ExportTarget(
                    device=device, hardware=hardware, baseline=baseline, baseline_mode=mode, tf32=tf32, rows=rows
                )

    def kinds_of_reward(self) -> list[tuple[str, int]]:
        return self.database.execute("SELECT DISTINCT reward_formula, judge_rules FROM rows ORDER BY 2, 1").fetchall()

    def lengths(self) -> Lengths | None:
        if not (rows := len(self)):
            return None
        query = "SELECT length FROM rows ORDER BY length LIMIT 1 OFFSET ?"
        p50, p95, longest = (self._number(query, round(share * (rows - 1))) for share in (0.5, 0.95, 1))
        return Lengths(p50=p50, p95=p95, max=longest)

    def close(self) -> None:
        self.database.close()

    def _number(self, query: str, *values: object) -> int:
        return int(self.database.execute(query, values).fetchone()[0])


def json_line(cells: dict[str, Any]) -> bytes:
    text = json.dumps(cells, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=vars)
    if not text.isascii():
        text = UNSAFE.sub(lambda found: "\ufffd" if found[0] >= "\ud800" else f"\\u{ord(found[0]):04x}", text)
    return f"{text}\n".encode()


def _characters(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0
