"""Finds tasks: by built-in id, as a file, in a folder such as a KernelBench checkout, or in a table."""

import difflib
import importlib.util
import os
import re
from functools import cache
from pathlib import Path
from typing import get_args

from agent_env.errors import InputError
from agent_env.records import Sizes, Split, Task
from agent_env.tasks.cards import instances_of
from agent_env.tasks.rows import has_rows
from agent_env.tasks.table import read_table

LIBRARY = Path(__file__).parent
KERNELBENCH_LEVEL = re.compile(r"level\d+")
NUMBER = re.compile(r"\d+")
SIZE_SUFFIX = re.compile(r"@\w+$")
MAX_FILE_MB = 16


def load_task(task: Task | str | os.PathLike[str]) -> Task:
    """A built-in task by its id, or any KernelBench-style file by its path. Either may end in a size, as `@small`."""
    if isinstance(task, Task):
        return task
    if not isinstance(task, str):
        return _read_instances(Path(task))[0]
    name, built_in = base_id(task), {path.stem: path for path in _built_in_files()}
    if name in built_in:
        return _at_size(_built_in_instances(built_in[name]), task.removeprefix(name))
    if name.endswith(".py") and not os.path.exists(task):
        return _at_size(_read_instances(Path(name)), task.removeprefix(name))
    if os.sep in task or os.path.exists(task):
        return _read_instances(Path(task))[0]
    close = difflib.get_close_matches(name, built_in, n=1)
    hint = f"Did you mean {close[0]}?" if close else "`agent-env tasks list` shows the built-in ones."
    raise InputError(f"no task has the id {task!r}. {hint}")


def list_tasks(folder: str | os.PathLike[str] | None = None, *, sizes: Sizes = "default") -> list[Task]:
    """The built-in tasks, or those in a folder and below it, or in a JSON Lines or Parquet file of id and source.

    Args:
        sizes: Each task as it is written, at its `small` size if it has one, or at `all` of its sizes.
    """
    if sizes not in get_args(Sizes):
        raise InputError(f"sizes can't be {sizes!r}: it is default, small or all")
    if folder is not None and not Path(folder).is_dir() and has_rows(Path(folder)):
        return read_table(Path(folder))
    paths: dict[str, Path] = {}
    for path in _built_in_files() if folder is None else _files_in(Path(folder)):
        if (other := paths.setdefault(_id_of(path), path)) != path:
            raise InputError(f"two tasks have the id {_id_of(path)!r}: {other} and {path}")
    families = map(_built_in_instances if folder is None else _read_instances, paths.values())
    return [task for each in families for task in {"default": each[:1], "small": each[:2][-1:], "all": each}[sizes]]


def base_id(task_id: str) -> str:
    """Without the size: `rms_norm` for `rms_norm@4096x5120`."""
    return SIZE_SUFFIX.sub("", task_id)


def without_numbers(source: str) -> str:
    """The same for all sizes of a task."""
    return NUMBER.sub("0", source.strip())


def split_of(task: Task) -> Split | None:
    """A built-in task keeps its split when it comes back in a transcript or a table, at whatever sizes."""
    return task.split or _built_in_splits().get(without_numbers(task.source))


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


@cache
def _built_in_files() -> list[Path]:
    return sorted(LIBRARY.glob("*/*.py"))


@cache
def _built_in_splits() -> dict[str, Split | None]:
    return {without_numbers(task.source): task.split for task in list_tasks()}


def _files_in(folder: Path) -> list[Path]:
    if folder.is_file() and folder.suffix == ".py":
        return [folder]
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder, a task (.py) or a table of tasks (.jsonl, .json or .parquet)")
    # A KernelBench checkout holds its harness too.
    root = folder / "KernelBench" if (folder / "KernelBench/level1").is_dir() else folder
    found = [
        path for path in root.rglob("*.py") if not any(p.startswith((".", "_")) for p in path.relative_to(root).parts)
    ]
    if not found:
        raise InputError(f"{folder} holds no task files (*.py)")
    return sorted(found, key=lambda path: NUMBER.sub(lambda number: number[0].zfill(9), str(path)))


def _id_of(path: Path) -> str:
    """The same whichever folder above the file was named. KernelBench numbers each level's tasks from 1."""
    domain = path.absolute().parent.name
    return f"{domain}/{path.stem}" if KERNELBENCH_LEVEL.fullmatch(domain) else path.stem


def _read_instances(path: Path) -> list[Task]:
    task = Task(id=_id_of(path), domain=Path(os.path.abspath(path)).parent.name, source=read_source(path))
    return instances_of(task, path.with_suffix(".toml"))


_built_in_instances = cache(_read_instances)


def _at_size(instances: list[Task], suffix: str) -> Task:
    by_suffix = {task.id.removeprefix(instances[0].id): task for task in instances}
    if suffix not in by_suffix:
        known = ", ".join(filter(None, by_suffix)) or "none"
        raise InputError(f"{instances[0].id} has no size {suffix}. Its variants: {known}.")
    return by_suffix[suffix]
