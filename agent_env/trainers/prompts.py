"""A dataset's rows. Each holds its whole task, so the process that plays it needs no task files."""

import logging
import os
from collections.abc import Iterable
from typing import Literal

from pydantic import ValidationError

from agent_env.env import KernelEnv, TaskName, capacity_of, settings_of, unprepared_episode
from agent_env.errors import InputError
from agent_env.progress import map_with_progress
from agent_env.quoting import printable
from agent_env.records import Record, Task, Verdict
from agent_env.tasks.catalog import list_tasks, load_task, split_of
from agent_env.tasks.selection import usual_sizes

log = logging.getLogger("agent_env")


class _PackedTask(Record):
    format: Literal[1] = 1
    task: Task


class Prompt(Record):
    messages: list[dict[str, str]]
    task: Task

    @property
    def packed_task(self) -> str:
        """One text, so that a dataset's columns stay the same whatever fields its tasks have."""
        return _PackedTask(task=self.task).model_dump_json()


def unpack_task(packed: object) -> Task:
    if not isinstance(packed, str):
        raise InputError("a row of the dataset has no task: make the dataset with agent_env.trainers")
    try:
        return _PackedTask.model_validate_json(packed).task
    except ValidationError as error:
        fault = error.errors()[0]
        where = "".join(f"{part}: " for part in fault["loc"])
        raise InputError(f"a row's task can't be read ({where}{fault['msg']}): make the dataset again") from None


def prompts_for(
    env: KernelEnv, tasks: Iterable[TaskName] | None, *, test_tasks: bool, validate: bool = True
) -> list[Prompt]:
    """With None, those of the built-in train split."""
    if tasks is None:
        tasks = [
            task for task in list_tasks(sizes=usual_sizes(settings_of(env).scoring.device)) if task.split == "train"
        ]
    if isinstance(tasks, str | os.PathLike | Task):
        raise InputError("tasks must be a list of tasks. For a folder's, pass list_tasks(folder).")
    loaded = [load_task(task) for task in tasks]
    if not loaded:
        raise InputError("a dataset needs at least one task, and the list is empty")
    if not test_tasks and (held_out := [task.id for task in loaded if split_of(task) == "test"]):
        named = ", ".join(held_out[:3]) + f" and {len(held_out) - 3} more" * (len(held_out) > 3)
        raise InputError(f"some tasks are held out for testing ({named}). Leave them out, or pass test_tasks=True.")
    # First, since it refuses a machine with no target.
    prompts = [Prompt(messages=unprepared_episode(env, task).messages, task=task) for task in loaded]
    return _without_the_unfit(prompts, _validated(env, loaded)) if validate else prompts


def _validated(env: KernelEnv, tasks: list[Task]) -> list[Verdict]:
    line, note = "Validated {done:,} of {total:,} tasks.", "Validating tasks"
    return map_with_progress(env.validate, tasks, threads=capacity_of(env), line=line, note=note)


def _without_the_unfit(prompts: list[Prompt], verdicts: list[Verdict]) -> list[Prompt]:
    """An unfit task masks each episode that submits and pays the others 0, which teaches nothing."""
    unfit = [_described(verdict) for verdict in verdicts if verdict.status == "task_error"]
    if len(unfit) == len(prompts):
        raise InputError(f"none of the tasks is fit to be scored. {unfit[0]}")
    for each in unfit:
        log.warning("An unfit task is left out of the dataset. %s", each)
    if unchecked := [verdict for verdict in verdicts if verdict.status not in ("correct", "task_error")]:
        log.warning("%d of the tasks are kept unvalidated. %s", len(unchecked), _described(unchecked[0]))
    return [prompt for prompt, verdict in zip(prompts, verdicts, strict=True) if verdict.status != "task_error"]


def _described(verdict: Verdict) -> str:
    return printable(f"{verdict.task_id}: {' '.join(verdict.cause.split())}")
