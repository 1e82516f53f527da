"""Whether a task has a backward pass. Read from its text, so that the prompt and the worker agree. Pure."""

import re

from agent_env.records import Task

SUFFIX = "+backward"
SWITCH = re.compile(r"^BACKWARD = True[ \t]*(#.*)?$", re.MULTILINE)


def has_backward(source: str) -> bool:
    return bool(SWITCH.search(source))


def with_backward(task: Task) -> Task:
    """The training form of a task."""
    if has_backward(task.source):
        return task
    source = f"{task.source.rstrip()}\n\n\nBACKWARD = True\n"
    return task.model_copy(update={"id": task.id + SUFFIX, "source": source, "labels": (*task.labels, "backward")})
