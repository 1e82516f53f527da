"""Tasks in bulk: a JSON Lines or Parquet file with a row for each."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from agent_env.errors import InputError
from agent_env.records import Difficulty, Split, Task
from agent_env.tasks.cards import CardSizes, TaskFamily, fault_in, with_sizes
from agent_env.tasks.other_tables import in_our_columns, object_in, with_model
from agent_env.tasks.rows import read_rows

log = logging.getLogger("agent_env")

ID_COLUMNS = ("id", "task_id", "name", "uuid")
# `code` comes first, since a table that has it may well use `source` for where the code came from.
SOURCE_COLUMNS = ("code", "python_code", "reference", "source")
# Whatever is kept for evaluation must stay out of training.
HELD_OUT = re.compile(r"(?<![a-z])(test(ing)?|val(id(ation)?)?|dev|eval(uation)?|h[eo]ld[ _-]?out)(set)?(?![a-z])")


def read_table(path: Path) -> list[TaskFamily]:
    """One bad row refuses the table, or transcripts for that task would be matched with another."""
    tasks: dict[str, tuple[int, TaskFamily]] = {}
    unknown_splits: dict[str, int] = {}
    for row in read_rows(path):
        try:
            if row.problem:
                raise ValueError(row.problem)
            cells = _cells_of(row.value)
            task = _task_of(cells, domain=path.name.partition(".")[0])
            sized = with_sizes(task, _sizes_in(cells.get("sizes")))
        except ValueError as error:
            raise InputError(f"can't read {path}, line {row.line}: {error}") from error
        if not task.split and (named := id_text(cells.get("split"))):
            unknown_splits.setdefault(named, row.line)
        line, first = tasks.setdefault(task.id, (row.line, sized))
        if first != sized:
            raise InputError(f"two tasks have the id {task.id!r}: lines {line} and {row.line} of {path}")
    if not tasks:
        raise InputError(f"{path} holds no tasks")
    if unknown_splits:
        named, line = next(iter(unknown_splits.items()))
        log.warning(
            "%s, line %d: the split %.40r is neither train nor test, so it holds no task out.", path, line, named
        )
    return [task for _, task in tasks.values()]


def id_text(value: object) -> str | None:
    """An id as text. Data frames write a column of whole numbers as floats once it has a gap."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return (str(value).strip() or None) if isinstance(value, str | int) and not isinstance(value, bool) else None


def python_text(source: str) -> str:
    """The text as it would be had it been read from a file of its own."""
    return source.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n")


def _cells_of(row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise ValueError('a row must be an object, such as {"id": ..., "source": ...}')
    cells = {name.strip().lower(): value for name, value in row.items()}
    return cells if cells.keys() & ID_COLUMNS else in_our_columns(cells)


def _task_of(row: Mapping[str, Any], domain: str) -> Task:
    task_id = next(filter(None, (id_text(row.get(column)) for column in ID_COLUMNS)), None)
    source = next((row[column] for column in SOURCE_COLUMNS if _is_text(row.get(column))), None)
    if not task_id or not source:
        lacking, columns = ("source", SOURCE_COLUMNS) if task_id else ("id", ID_COLUMNS)
        if present := next((column for column in columns if column in row), None):
            raise ValueError(f"its {present} is empty, or is not text")
        raise ValueError(f"it has no {lacking}. Its columns are: {', '.join(row)[:200]}")
    if "problem_id" in row and (level := id_text(row.get("level"))) and task_id == row.get("name"):
        # KernelBench's own table, whose names repeat from level to level.
        domain, task_id = f"level{level}", f"level{level}/{task_id.removesuffix('.py')}"
    try:
        (task_id + source).encode()
    except UnicodeEncodeError:
        raise ValueError("a character is not valid Unicode") from None
    difficulty, labels = _word_in(row.get("difficulty")), row.get("labels")
    return Task(
        id=task_id,
        domain=id_text(row.get("domain")) or domain,
        source=with_model(python_text(source), row.get("entry_point")),
        split=_split_named(_word_in(row.get("split"))),
        difficulty=next((each for each in get_args(Difficulty) if each == difficulty), None),
        labels=tuple(filter(None, map(id_text, labels if isinstance(labels, list) else [labels]))),
    )


def _sizes_in(cell: object) -> CardSizes | None:
    """As a card's, or as JSON text of that. Other people's tables may have a column of this name for something else."""
    # Parquet gives every row the fields that any row has.
    fields = {name: value for name, value in object_in(cell).items() if value is not None}
    try:
        return CardSizes.model_validate(fields) if fields.keys() & CardSizes.model_fields.keys() else None
    except ValidationError as error:
        raise ValueError(f"its sizes: {fault_in(error)}") from None


def _split_named(name: str) -> Split | None:
    return "test" if HELD_OUT.search(name) else "train" if "train" in name else None


def _word_in(cell: object) -> str:
    return (id_text(cell) or "").lower()


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
