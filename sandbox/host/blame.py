"""Whose fault it is when a submission's worker has died on every try. Shown by controls, never by an error's text."""

from collections.abc import Callable

from agent_env.records import Status, Verdict

TRIES_ALONE = 2


def blame(control: Verdict | Exception, task_alone_survives: Callable[[], bool]) -> tuple[Status, str]:
    """`control` is the verdict of a known-good kernel, or how the worker was lost with that too."""
    if isinstance(control, Exception):
        return "infra_error", f"A known-good kernel fails too: {control}"
    if control.status not in ("correct", "not_run"):
        return "infra_error", f"A known-good kernel fails too: {control.cause}"
    if not task_alone_survives():
        return "task_error", "it brings down the worker"
    return "rejected", "The worker died each time that it ran this, and works without it."
