"""Waits for a worker that is unavailable."""

import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

from agent_env.execution.pool import Unavailable
from agent_env.records import Failure

Value = TypeVar("Value")

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0
# A worker that takes the job and fails at it, over and over, would otherwise be asked for ever.
FRESH_STARTS = 3


def with_backoff(
    work: Callable[[], Value], patience_s: float, sleep: Callable[[float], object], tell: Callable[[Unavailable], None]
) -> Value:
    """Raises an `infra_error` once its patience is spent. Time in which a worker is at work spends none."""
    deadline, pause_s, fresh_starts = math.inf, FIRST_PAUSE_S, FRESH_STARTS
    while True:
        try:
            return work()
        except Unavailable as cause:
            if cause.had_progress and deadline < math.inf and fresh_starts:
                deadline, pause_s, fresh_starts = math.inf, FIRST_PAUSE_S, fresh_starts - 1
            deadline = min(deadline, time.monotonic() + patience_s)
            if (left_s := deadline - time.monotonic()) <= 0:
                raise Failure("infra_error", f"{cause} (tried for {patience_s:g} s).") from cause
            tell(cause)
            # Spread out, or all who were turned away together would come back together.
            sleep(min(left_s, (cause.retry_after_s or pause_s) * random.uniform(1, 1.5)))
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
