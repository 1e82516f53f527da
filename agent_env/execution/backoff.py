"""Waits for a worker that is unavailable."""

import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from agent_env.execution.pool import Unavailable
from agent_env.records import Failure

Value = TypeVar("Value")

# A worker that takes the job and fails at it, over and over, would otherwise be asked for ever.
FRESH_STARTS = 3
DOUBLING = tenacity.wait_exponential(multiplier=0.1, max=5.0)


class Backoff:
    """For one try of one job. Time in which a worker is at work on the job spends no patience."""

    def __init__(
        self, patience_s: float, sleep: Callable[[float], object], tell: Callable[[Unavailable], None]
    ) -> None:
        self._patience_s, self._sleep, self._tell = patience_s, sleep, tell
        self._deadline, self._fresh_starts = math.inf, FRESH_STARTS

    def run(self, work: Callable[[], Value]) -> Value:
        """Raises an `infra_error` once its patience is spent."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            after=self._note,
            wait=self._pause_s,
            stop=lambda _: time.monotonic() >= self._deadline,
            before_sleep=lambda state: self._tell(_cause_of(state)),
            sleep=self._sleep,  # type: ignore[arg-type]
            reraise=True,
        )
        try:
            return retrying(work)
        except Unavailable as cause:
            raise Failure("infra_error", f"{cause.reason} (tried for {self._patience_s:g} s).") from cause

    def _note(self, state: tenacity.RetryCallState) -> None:
        if _cause_of(state).had_progress and self._deadline < math.inf and self._fresh_starts:
            self._deadline, self._fresh_starts = math.inf, self._fresh_starts - 1
        self._deadline = min(self._deadline, time.monotonic() + self._patience_s)

    def _pause_s(self, state: tenacity.RetryCallState) -> float:
        # Spread out, or all who were turned away together would come back together.
        pause_s = (_cause_of(state).retry_after_s or DOUBLING(state)) * random.uniform(1, 1.5)
        return min(pause_s, self._deadline - time.monotonic())


def _cause_of(state: tenacity.RetryCallState) -> Unavailable:
    cause = state.outcome and state.outcome.exception()
    assert isinstance(cause, Unavailable)
    return cause
