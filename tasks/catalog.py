"""Finds tasks: by built-in id, as a file, in a folder such as a KernelBench checkout, or in a table."""

import difflib
import importlib.util
import os
import re
from pathlib import Path

from agent_env.errors import InputError
from agent_env.records import Task
from agent_env.tasks.rows import has_rows
from agent_env.tasks.table import read_table

LIBRARY = Path(__file__).parent
KERNELBENCH_LEVEL = re.compile(r"level\d+")
MAX_FILE_MB = 16


def load_task(task: Task | str | os.PathLike[str]) -> Task:
    """A built-in task by its id, or any KernelBench-style file by its path."""
    if isinstance(task, Task):
        return task
    built_in = {path.stem: path for path in _built_in_files()}
    if isinstance(task, str) and task in built_in:
        return _read_task(built_in[task])
    if isinstance(task, str) and not (task.endswith(".py") or os.sep in task or os.path.exists(task)):
        close = difflib.get_close_matches(task, built_in, n=1)
        hint = f"Did you mean {close[0]}?" if close else "`agent-env tasks list` shows the built-in ones."
        raise InputError(f"no task has the id {task!r}. {hint}")
    return _read_task(Path(task))


def list_tasks(folder: str | os.PathLike[str] | None = None) -> list[Task]:
    """The built-in tasks, or those in a folder and below it, or in a JSON Lines or Parquet file of id and source."""
    if folder is not None and not Path(folder).is_dir() and has_rows(Path(folder)):
        return read_table(Path(folder))
    paths: dict[str, Path] = {}
    for path in _built_in_files() if folder is None else _files_in(Path(folder)):
        if (other := paths.setdefault(_id_of(path), path)) != path:
            raise InputError(f"two tasks have the id {_id_of(path)!r}: {other} and {path}")
    return [_read_task(path) for path in paths.values()]


def read_source(path: Path) -> str:
    """A Python file's text, decoded as Python itself would."""
    try:
        with path.open("rb") as file:
            content = file.read((MAX_FILE_MB << 20) + 1)
        if len(content) > MAX_FILE_MB << 20:
            raise InputError(f"{path} is larger than {MAX_FILE_MB} MB")
        return importlib.util.decode_source(content)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error
    except (SyntaxError, UnicodeDecodeError) as error:
        raise InputError(f"can't read {path}: it is not UTF-8 text") from error


def _built_in_files() -> list[Path]:
    return sorted(LIBRARY.glob("*/*.py"))


def _files_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder, nor a table of tasks (.jsonl, .json or .parquet)")
    # A KernelBench checkout holds its harness too.
    root = folder / "KernelBench" if (folder / "KernelBench/level1").is_dir() else folder
    found = [
        path for path in root.rglob("*.py") if not any(p.startswith((".", "_")) for p in path.relative_to(root).parts)
    ]
    if not found:
        raise InputError(f"{folder} holds no task files (*.py)")
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(9), str(path)))


def _id_of(path: Path) -> str:
    """The same whichever folder above the file was named. KernelBench numbers each level's tasks from 1."""
    domain = path.absolute().parent.name
    return f"{domain}/{path.stem}" if KERNELBENCH_LEVEL.fullmatch(domain) else path.stem


def _read_task(path: Path) -> Task:
    return Task(id=_id_of(path), domain=Path(os.path.abspath(path)).parent.name, source=read_source(path))
