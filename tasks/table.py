"""Tasks in bulk: a JSON Lines or Parquet file with a row for each."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agent_env.errors import InputError
from agent_env.records import Task
from agent_env.tasks.rows import read_rows

ID_COLUMNS = ("id", "task_id", "name")
# `code` comes first, since a table that has it may well use `source` for where the code came from.
SOURCE_COLUMNS = ("code", "python_code", "reference", "source")


def read_table(path: Path) -> list[Task]:
    """One bad row refuses the table, or transcripts for that task would be matched with another."""
    tasks: dict[str, tuple[int, Task]] = {}
    for row in read_rows(path):
        try:
            if row.problem:
                raise ValueError(row.problem)
            task = _task_of(row.value, domain=path.name.partition(".")[0])
        except ValueError as error:
            raise InputError(f"can't read {path}, line {row.line}: {error}") from error
        line, first = tasks.setdefault(task.id, (row.line, task))
        if first != task:
            raise InputError(f"two tasks have the id {task.id!r}: lines {line} and {row.line} of {path}")
    if not tasks:
        raise InputError(f"{path} holds no tasks")
    return [task for _, task in tasks.values()]


def id_text(value: object) -> str | None:
    """An id as text. Data frames write a column of whole numbers as floats once it has a gap."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return (str(value).strip() or None) if isinstance(value, str | int) and not isinstance(value, bool) else None


def python_text(source: str) -> str:
    """The text as it would be had it been read from a file of its own."""
    return source.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n")


def _task_of(row: Any, domain: str) -> Task:
    if not isinstance(row, Mapping):
        raise ValueError('a row must be an object, such as {"id": ..., "source": ...}')
    task_id = next(filter(None, (id_text(row.get(column)) for column in ID_COLUMNS)), None)
    source = next((row[column] for column in SOURCE_COLUMNS if _is_text(row.get(column))), None)
    if not task_id or not source:
        raise ValueError(f"it has no {'source' if task_id else 'id'}. Its columns are: {', '.join(row)[:200]}")
    if "problem_id" in row and (level := id_text(row.get("level"))) and task_id == row.get("name"):
        # KernelBench's own table, whose names repeat from level to level.
        domain, task_id = f"level{level}", f"level{level}/{task_id.removesuffix('.py')}"
    try:
        (task_id + source).encode()
    except UnicodeEncodeError:
        raise ValueError("a character is not valid Unicode") from None
    return Task(id=task_id, domain=id_text(row.get("domain")) or domain, source=python_text(source))


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
