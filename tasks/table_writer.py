"""Writes a table of tasks, in flat memory. The file appears whole or not at all."""

import json
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from agent_env.errors import InputError
from agent_env.tasks.cards import TaskFamily

ROWS_IN_A_GROUP = 1024
Row = dict[str, Any]


def check_new_table(path: Path, overwrite: bool) -> None:
    """For before the work that fills it."""
    if path.suffix.lower() not in (".jsonl", ".parquet"):
        raise InputError(f"{path} must end in .jsonl or .parquet")
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"{path} exists. Name a new file{', or pass --overwrite' * (not path.is_dir())}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _draft_of(path).touch()
        _draft_of(path).unlink()
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from error


def write_table(path: Path, tasks: Iterable[TaskFamily]) -> None:
    rows = ({**task.model_dump(), "sizes": sizes and sizes.model_dump(exclude_defaults=True)} for task, sizes in tasks)
    draft = _draft_of(path)
    try:
        (_write_parquet if path.suffix.lower() == ".parquet" else _write_lines)(draft, rows)
        draft.replace(path)
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}")


def _write_lines(path: Path, rows: Iterator[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)


def _write_parquet(path: Path, rows: Iterator[Row]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    texts, numbers = pa.list_(pa.string()), pa.list_(pa.int64())
    sizes = {"names": texts, "written_as": texts, "small": numbers}
    sizes |= dict.fromkeys(("variants", "launch_bound"), pa.list_(numbers))
    columns = dict.fromkeys(("id", "domain", "source", "split", "difficulty"), pa.string())
    schema = pa.schema(columns | {"labels": texts, "sizes": pa.struct(sizes)})
    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        while group := list(islice(rows, ROWS_IN_A_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))
