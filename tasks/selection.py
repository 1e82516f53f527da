"""Chooses tasks by id, domain, split, difficulty and label."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from agent_env.errors import InputError
from agent_env.records import Device, Sizes, Task
from agent_env.tasks.catalog import base_id, list_tasks, load_task

VALUES_OF: dict[str, Callable[[Task], Sequence[str | None]]] = {
    "domain": lambda task: [task.domain],
    "split": lambda task: [task.split],
    "difficulty": lambda task: [task.difficulty],
    "label": lambda task: task.labels,
}


@dataclass(frozen=True)
class Filters:
    """A task must have one of the values of each filter that has any, and none of `without_label`."""

    domain: Sequence[str] = ()
    split: Sequence[str] = ()
    difficulty: Sequence[str] = ()
    label: Sequence[str] = ()
    without_label: Sequence[str] = ()


def usual_sizes(device: Device | None) -> Sizes:
    """A size that keeps a GPU busy takes minutes on one core."""
    return "small" if device == "cpu" else "default"


def select_tasks(folder: Path | None, ids: Sequence[str], sizes: Sizes, filters: Filters) -> list[Task]:
    """The folder's tasks or the built-in ones. An id with its size, such as `a@small`, stands whatever `sizes` is."""
    known = list_tasks(folder, sizes="all")
    tasks = list_tasks(folder, sizes=sizes)
    if ids:
        by_id = {task.id: task for task in known}
        if folder:
            _require_known("id", ids, set(by_id))
        named: list[Task] = []
        for name in ids:
            named += [task for task in tasks if base_id(task.id) == name] or [by_id.get(name) or load_task(name)]
        tasks = list(dict.fromkeys(named))
    for field, values_of in VALUES_OF.items():
        wanted = getattr(filters, field)
        _require_known(field, wanted, {value for task in (*known, *tasks) for value in values_of(task) if value})
        tasks = [task for task in tasks if not wanted or set(wanted).intersection(values_of(task))]
    _require_known("label", filters.without_label, {label for task in (*known, *tasks) for label in task.labels})
    tasks = [task for task in tasks if set(filters.without_label).isdisjoint(task.labels)]
    if not tasks:
        raise InputError(f"no task passes all of the filters at the sizes {sizes!r}")
    return tasks


def _require_known(field: str, wanted: Sequence[str], present: set[str]) -> None:
    """A value that matches nothing is a typing error, which would otherwise shrink the run unseen."""
    for value in sorted(set(wanted) - present):
        closest = difflib.get_close_matches(value, sorted(present), n=5, cutoff=0)
        hint = f"The closest: {', '.join(closest)}." if closest else f"None has a {field} at all."
        raise InputError(f"none of the tasks has the {field} {value!r}. {hint}")
