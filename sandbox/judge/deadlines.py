"""Holds a runner to its deadlines. Only the time in which the judge waits for it counts."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from agent_env.records import Timing
from agent_env.sandbox.contract.channel import Channel, PeerLate
from agent_env.sandbox.contract.messages import Deadlines

# The times that the reference's own evaluation took, which a submission gets on top for loading and tuning.
REFERENCE_FACTOR = 3
# Beyond the warm-up: for each call this many times the time that is paid for, since some are traced, and a little more.
CALL_FACTOR, SLACK_S = 10, 10.0


class Overdue(PeerLate):
    """Its text is for the model."""


class RunnerTime:
    def __init__(
        self, runner: Channel, deadlines: Deadlines, reference_s: float, stalled_s: Callable[[], float]
    ) -> None:
        """`stalled_s` says for how long the runner has shown no progress."""
        self._runner, self._deadlines, self._stalled_s = runner, deadlines, stalled_s
        self._warm_up_s = deadlines.warm_up_s + REFERENCE_FACTOR * reference_s
        self._limit_s, self._limited = deadlines.run_s, "Running it"
        self.used_s, self._calls = 0.0, 0
        if deadlines.stall_s < deadlines.run_s:
            runner.while_waiting = self._require_progress

    @contextmanager
    def turn(self, calls: int = 0) -> Iterator[None]:
        began = time.monotonic()
        self._runner.deadline = began + self._limit_s - self.used_s
        self._calls += calls
        try:
            yield
        except PeerLate as late:
            raise Overdue(str(late) or f"{self._limited} took more than {self._limit_s:.3g} s.") from None
        finally:
            self.used_s += time.monotonic() - began

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        whole = self._limit_s, self._limited
        self._limit_s, self._limited = min(whole, (self._warm_up_s, "Loading it and making its first calls"))
        try:
            yield
        finally:
            self._limit_s, self._limited = whole

    def require_time_was_timed(self, timing: Timing) -> None:
        """A time is the lower quartile of some of the calls, so a submission could dawdle in the others for nothing."""
        call_s = max(timing.call_us, timing.alone_us) / 1e6
        if self.used_s > self._warm_up_s + SLACK_S + CALL_FACTOR * self._calls * call_s:
            raise Overdue(f"Its {self._calls} calls took {self.used_s:.0f} s, though a quick one takes {call_s:.2g} s.")

    def _require_progress(self, waited_s: float) -> None:
        if min(waited_s, self._stalled_s()) > self._deadlines.stall_s:
            raise Overdue(f"A kernel didn't return within {self._deadlines.stall_s:.3g} s.")
