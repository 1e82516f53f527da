"""Chooses tasks by id, domain, split, difficulty and label."""

import difflib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from agent_env import backward
from agent_env.errors import InputError
from agent_env.records import Device, Sizes, Task
from agent_env.tasks.cards import TaskFamily
from agent_env.tasks.catalog import base_id, load_task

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


def select_tasks(
    known: Sequence[TaskFamily], ids: Sequence[str], sizes: Sizes, filters: Filters, *, built_in: bool = False
) -> list[Task]:
    """An id with its size, such as `a@small`, stands whatever `sizes` is. Among built-in tasks it may be a path."""
    if ids:
        by_id = {each.task.id: each for each in known}
        tasks = list(dict.fromkeys(task for name in ids for task in _named(name, by_id, sizes, built_in)))
    else:
        tasks = [task for each in known for task in each.instances(sizes)]
    # The small size has a label of its own.
    sample = [*tasks, *(each.task for each in known), *next((each.instances() for each in known if each.sizes), ())]
    for field, values_of in VALUES_OF.items():
        if wanted := set(getattr(filters, field)):
            _require_known(field, wanted, {value for task in sample for value in values_of(task) if value})
            tasks = [task for task in tasks if not wanted.isdisjoint(values_of(task))]
    _require_known("label", filters.without_label, {label for task in sample for label in task.labels})
    tasks = [task for task in tasks if set(filters.without_label).isdisjoint(task.labels)]
    if not tasks:
        raise InputError(f"no task passes all of the filters at the sizes {sizes!r}")
    return tasks


def as_rows(tasks: Iterable[Task], known: Sequence[TaskFamily]) -> list[TaskFamily]:
    """For a new table: each task that these are instances of, once, with all of its sizes."""
    by_id, rows = {each.task.id: each for each in known}, {}
    for task in tasks:
        name = task.id if task.id in by_id else base_id(task.id)
        if name not in by_id and (forward := by_id.get(name.removesuffix(backward.SUFFIX))):
            by_id[name] = TaskFamily(backward.with_backward(forward.task), forward.sizes)
        row = by_id.get(name) or TaskFamily(task)
        rows[row.task.id] = row
    return list(rows.values())


def _named(name: str, known: Mapping[str, TaskFamily], sizes: Sizes, built_in: bool) -> list[Task]:
    if name in known:
        return known[name].instances(sizes)
    if name.endswith(backward.SUFFIX) and base_id(name) not in known:
        return list(map(backward.with_backward, _named(name.removesuffix(backward.SUFFIX), known, sizes, built_in)))
    instances = known[base_id(name)].instances() if base_id(name) in known else []
    # A table may have each size as a row of its own.
    found = [task for task in instances if task.id == name] or [
        task for other, each in known.items() if other.startswith(f"{name}@") for task in each.instances(sizes)
    ]
    if not found and not built_in:
        _require_known("id", [name], {task.id for task in instances} or set(known))
    return found or [load_task(name)]


def _require_known(field: str, wanted: Collection[str], present: set[str]) -> None:
    """A value that matches nothing is a typing error, which would otherwise shrink the run unseen."""
    for value in sorted(set(wanted) - present):
        closest = difflib.get_close_matches(value, sorted(present), n=5, cutoff=0)
        hint = f"The closest: {', '.join(closest)}." if closest else f"None has a {field} at all."
        raise InputError(f"none of the tasks has the {field} {value!r}. {hint}")
