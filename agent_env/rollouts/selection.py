"""Chooses a run's tasks."""

import difflib
from collections.abc import Sequence
from pathlib import Path

from agent_env.errors import InputError
from agent_env.records import Task
from agent_env.tasks.catalog import list_tasks, load_task


def select_tasks(folder: Path | None, ids: Sequence[str], domains: Sequence[str]) -> list[Task]:
    """The folder's tasks or the built-in ones, less those that a filter leaves out."""
    tasks = [load_task(name) for name in ids] if ids and not folder else _having("id", ids, list_tasks(folder))
    return _having("domain", domains, tasks)


def _having(field: str, wanted: Sequence[str], tasks: list[Task]) -> list[Task]:
    """A value that matches nothing is a typing error, which would otherwise shrink the run unseen."""
    present = sorted({getattr(task, field) for task in tasks})
    for value in sorted(set(wanted).difference(present)):
        closest = difflib.get_close_matches(value, present, n=5, cutoff=0)
        raise InputError(f"none of the tasks has the {field} {value!r}. The closest: {', '.join(closest)}.")
    return [task for task in tasks if not wanted or getattr(task, field) in wanted]
