"""Whose fault it is when a job's worker has died on every try. Shown by controls, never by an error's text."""

from collections.abc import Callable

from agent_env.execution.pool import WorkerLost
from agent_env.records import Failure, Verdict


def blame(control: Verdict | WorkerLost, task_alone_survives: Callable[[], bool]) -> Failure:
    """`control` is the verdict of a known-good kernel, or how the worker was lost with that too."""
    if isinstance(control, WorkerLost):
        return Failure("infra_error", f"A known-good kernel fails too: {control}")
    if control.status not in ("correct", "not_run"):
        return Failure("infra_error", f"A known-good kernel fails too: {control.cause}")
    if not task_alone_survives():
        return Failure("task_error", "it brings down the worker")
    return Failure("rejected", "The worker died each time that it ran this, and works without it.")
