"""Times a reference until a second timing confirms the first. Every reward on the task is measured against it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from agent_env.records import Timing
from agent_env.sandbox.contract.rules import FLOOR_US
from agent_env.sandbox.contract.stages import EvaluationStage
from agent_env.sandbox.worker.evaluations import Evaluated, Evaluator, WarmJudge

BASELINE_STAGES: tuple[EvaluationStage, ...] = ("check", "time")
AGREEMENT_SHARE, AGREEMENT_US = 0.05, 1.0
# The quickest timing has this many tries to recur before slower ones that agree are believed.
TIMINGS_FOR_THE_QUICKEST = 4
TIMINGS_AT_THE_FLOOR, MAX_TIMINGS = 4, 8


@dataclass(frozen=True)
class TimedReference:
    timing: Timing | None
    """None if the reference failed."""
    is_confirmed: bool
    last: Evaluated


def confirmed(timings: Sequence[Timing]) -> Timing | None:
    """The quickest that another agrees with. A disturbance only adds time, and a slow baseline overpays."""
    pairs = list(pairwise(sorted(timings, key=lambda timing: timing.call_us)))
    for quicker, slower in pairs if len(timings) >= TIMINGS_FOR_THE_QUICKEST else pairs[:1]:
        if slower.call_us - quicker.call_us <= max(AGREEMENT_SHARE * quicker.call_us, AGREEMENT_US):
            return quicker
    return None


def _usable(timings: Sequence[Timing], floor_us: float) -> Sequence[Timing]:
    """A disturbance of the rounds with no work puts a timing at the floor. A reference that is so quick stays there."""
    above = [each for each in timings if each.call_us > floor_us]
    return timings if len(timings) - len(above) >= TIMINGS_AT_THE_FLOOR else above


def time_reference(evaluator: Evaluator, judge: WarmJudge, compiled: bool = False) -> TimedReference:
    """Each timing has a new process, since some disturbances last for as long as one does."""
    timings: list[Timing] = []
    deadline = time.monotonic() + evaluator.limits.task_s
    while True:
        run = evaluator.run_reference(judge, BASELINE_STAGES, compiled)
        if not run.result.timing:
            return TimedReference(None, False, run)
        timings.append(run.result.timing)
        usable = _usable(timings, FLOOR_US[judge.setup.device])
        if timing := confirmed(usable):
            return TimedReference(timing, True, run)
        if len(timings) == MAX_TIMINGS or time.monotonic() > deadline:
            return TimedReference(min(usable or timings, key=lambda each: each.call_us), False, run)
