"""Finds tasks: by built-in id, as a file, in a folder such as a KernelBench checkout, or in a table."""

import difflib
import importlib.util
import os
import re
from functools import cache
from pathlib import Path
from typing import get_args

from agent_env import backward
from agent_env.errors import InputError
from agent_env.records import Sizes, Split, Task
from agent_env.sandbox.host.tensor_files import note_tensor_file
from agent_env.tasks.cards import TaskFamily, with_card
from agent_env.tasks.fingerprints import Originals
from agent_env.tasks.flashinfer import read_trace_folder, trace_root
from agent_env.tasks.rows import has_rows
from agent_env.tasks.table import read_table

LIBRARY = Path(__file__).parent
KERNELBENCH_LEVEL = re.compile(r"level\d+")
NUMBER = re.compile(r"\d+")
SIZE_SUFFIX = re.compile(r"@\w+(?=(\+backward)?$)")
MAX_FILE_MB = 16
# Tried by name, since listing the folder for each of thousands of tasks would be slow.
CARD_SUFFIXES = (".toml", ".TOML", ".Toml")


def load_task(task: Task | str | os.PathLike[str]) -> Task:
    """A built-in task by its id, or any KernelBench-style file by its path.

    Either may end in a size, as `@small`, and then in `+backward` for its training form.
    """
    if isinstance(task, Task):
        return task
    if not isinstance(task, str):
        return _read_task(Path(task)).instances("default")[0]
    if task.endswith(backward.SUFFIX) and not os.path.exists(task):
        return backward.with_backward(load_task(task.removesuffix(backward.SUFFIX)))
    name, built_in = base_id(task), _built_in_files()
    if name in built_in:
        return _at_size(_built_in_instances(name), task.removeprefix(name))
    if name.lower().endswith(".py") and not os.path.exists(task):
        return _at_size(_read_task(Path(name)).instances(), task.removeprefix(name))
    if os.sep in task or os.path.exists(task):
        return _read_task(Path(task)).instances("default")[0]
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
    if folder is None:
        return list(_built_in_at(sizes))
    return [task for each in task_families(Path(folder)) for task in each.instances(sizes)]


def task_families(folder: Path | None) -> list[TaskFamily]:
    """As `list_tasks`, before a size is chosen."""
    if folder is None:
        return list(map(_built_in, _built_in_files()))
    if not folder.is_dir() and has_rows(folder):
        for row in (rows := read_table(folder)):
            note_tensor_file(row.task.source, folder.parent)
        return list(map(_keeping_tests_held_out, rows))
    if root := trace_root(folder):
        return read_trace_folder(folder, root)
    paths: dict[str, Path] = {}
    for path in _files_in(folder):
        if (other := paths.setdefault(_id_of(path), path)) != path:
            raise InputError(f"two tasks have the id {_id_of(path)!r}: {other} and {path}")
    return [each.changed(split=split_of(each.task)) for each in map(_read_task, paths.values())]


def base_id(task_id: str) -> str:
    """Without the size: `rms_norm` for `rms_norm@4096x5120`."""
    return SIZE_SUFFIX.sub("", task_id)


def without_numbers(source: str) -> str:
    """The same for all sizes of a task."""
    return NUMBER.sub("0", source.strip())


def split_of(task: Task) -> Split | None:
    """A built-in task keeps its split when a copy comes back, in a transcript, a table or a file of one's own."""
    return task.split or _split_of_original(task.source)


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
def _built_in_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(LIBRARY.glob("*/*.py"))}


@cache
def _built_in(name: str) -> TaskFamily:
    return _read_task(_built_in_files()[name])


@cache
def _built_in_instances(name: str) -> list[Task]:
    return _built_in(name).instances()


@cache
def _built_in_at(sizes: Sizes) -> list[Task]:
    return [task for each in task_families(None) for task in each.instances(sizes)]


@cache
def _originals() -> Originals:
    return Originals(list_tasks())


def _split_of_original(source: str) -> Split | None:
    original = _originals().of_copy(source)
    return original.split if original else None


def _keeping_tests_held_out(row: TaskFamily) -> TaskFamily:
    """Dataset tools label every row `train` by default, so a table's word doesn't release a built-in test task."""
    return row.changed(split="test") if _split_of_original(row.task.source) == "test" else row


def _files_in(folder: Path) -> list[Path]:
    if folder.is_file() and folder.suffix.lower() == ".py":
        return [folder]
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder, a task (.py) or a table of tasks (.jsonl, .json or .parquet)")
    # A KernelBench checkout holds its harness too.
    root = folder / "KernelBench" if (folder / "KernelBench/level1").is_dir() else folder
    found = [
        path
        for path in root.rglob("*.[pP][yY]")
        if not any(p.startswith((".", "_")) for p in path.relative_to(root).parts)
    ]
    if not found:
        raise InputError(f"{folder} holds no task files (*.py)")
    return sorted(found, key=lambda path: NUMBER.sub(lambda number: number[0].zfill(9), str(path)))


def _id_of(path: Path) -> str:
    """The same whichever folder above the file was named. KernelBench numbers each level's tasks from 1."""
    domain = path.absolute().parent.name
    return f"{domain}/{path.stem}" if KERNELBENCH_LEVEL.fullmatch(domain) else path.stem


def _read_task(path: Path) -> TaskFamily:
    task = Task(id=_id_of(path), domain=Path(os.path.abspath(path)).parent.name, source=read_source(path))
    note_tensor_file(task.source, path.parent)
    return with_card(task, next(filter(Path.exists, map(path.with_suffix, CARD_SUFFIXES)), None))


def _at_size(instances: list[Task], suffix: str) -> Task:
    by_suffix = {task.id.removeprefix(instances[0].id): task for task in instances}
    if suffix not in by_suffix:
        known = ", ".join(filter(None, by_suffix)) or "none"
        raise InputError(f"{instances[0].id} has no size {suffix}. Its variants: {known}.")
    return by_suffix[suffix]
