"""The map file, in which a user ties transcripts to tasks."""

import csv
import io
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from agent_env.errors import InputError
from agent_env.tasks.rows import has_rows, read_rows
from agent_env.tasks.table import id_text
from agent_env.text import decoded
from agent_env.transcripts.records import Entry

KEY_COLUMNS = ("transcript", "custom_id", "source", "file", "id")
TASK_COLUMNS = ("task_id", "task")
DELIMITERS = ",;\t"
Pair = tuple[int, Any, Any]


def read_map(path: Path) -> dict[str, str]:
    """From the name of a transcript to the id of its task."""
    tasks: dict[str, str] = {}
    for line, written_key, written_task in _json_pairs(path) if has_rows(path) else _csv_pairs(path):
        key, task = id_text(written_key), id_text(written_task)
        if not key or not task:
            raise InputError(f"{path}, line {line}: an entry needs both a transcript and a task_id")
        if tasks.setdefault(key, task) != task:
            raise InputError(f"{path}, line {line}: {key!r} is tied to both {tasks[key]!r} and {task!r}")
    if not tasks:
        raise InputError(f"{path} ties no transcript to a task")
    return tasks


def names_of(entry: Entry) -> list[str]:
    """What a map may call a transcript, the most exact first."""
    file = PurePosixPath(entry.source)
    by_line = [f"{entry.source}:{entry.line}", f"{file.name}:{entry.line}"] if entry.line else []
    return [*filter(None, (entry.id, *by_line, entry.transcript.name, entry.source, file.name, file.stem))]


def _json_pairs(path: Path) -> Iterator[Pair]:
    for row in read_rows(path):
        if row.problem or not isinstance(row.value, Mapping):
            raise InputError(f"can't read {path}, line {row.line}: {row.problem or 'it is not an object'}")
        if any(column in row.value for column in TASK_COLUMNS):
            yield _pair(row.line, row.value)
        else:
            yield from ((row.line, key, task) for key, task in row.value.items())


def _csv_pairs(path: Path) -> Iterator[Pair]:
    try:
        with io.StringIO(decoded(path.read_bytes()), newline="") as file:
            # Spreadsheets put titles above the header, and the header shows which delimiter they chose.
            for above, text in enumerate(file, 1):
                if header := _header_in(text):
                    columns, rows = header[0], csv.reader(file, delimiter=header[1], skipinitialspace=True)
                    for cells in rows:
                        if any(cell.strip() for cell in cells):
                            yield _pair(above + rows.line_num, dict(zip(columns, cells, strict=False)))
                    return
    except (OSError, InputError, csv.Error) as error:
        raise InputError(f"can't read {path}: {getattr(error, 'strerror', error)}") from error
    raise InputError(f"{path} has no header with the columns transcript and task_id")


def _header_in(text: str) -> tuple[list[str], str] | None:
    for delimiter in DELIMITERS:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        columns = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
        if set(columns) & set(KEY_COLUMNS) and set(columns) & set(TASK_COLUMNS):
            return columns, delimiter
    return None


def _pair(line: int, row: Mapping[str, Any]) -> Pair:
    key, task = (next((row[name] for name in names if name in row), None) for names in (KEY_COLUMNS, TASK_COLUMNS))
    return line, key, task
