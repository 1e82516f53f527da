"""Times a reference until a second timing confirms the first. Every reward on the task is measured against it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from agent_env.records import Baseline, BaselineMode, Device, Timing
from agent_env.sandbox.contract.rules import FLOOR_US
from agent_env.sandbox.contract.stages import EvaluationStage
from agent_env.sandbox.worker.evaluations import Evaluated
from agent_env.sandbox.worker.profiles import FormResult

BASELINE_STAGES: tuple[EvaluationStage, ...] = ("check", "time")
AGREEMENT_SHARE, AGREEMENT_US = 0.05, 1.0
# The quickest timing has this many tries to recur before slower ones that agree are believed.
TIMINGS_FOR_THE_QUICKEST = 4
TIMINGS_AT_THE_FLOOR, MAX_TIMINGS = 4, 8


@dataclass(frozen=True)
class TimedReference:
    form: FormResult
    is_confirmed: bool
    last: Evaluated


def forms_of(baseline: Baseline, device: Device) -> tuple[BaselineMode, ...]:
    """Those among which the baseline is the quickest, in the order in which they are timed."""
    if baseline != "best":
        return (baseline,)
    return ("eager", "eager_graph", "compile", "compile_graph") if device == "cuda" else ("eager", "compile")


def quickest(forms: Mapping[BaselineMode, FormResult]) -> BaselineMode | None:
    """None if all are left out."""
    times_us = {form: result.timing.call_us for form, result in forms.items() if result.timing}
    return min(times_us, key=times_us.__getitem__, default=None)


def confirmed(timings: Sequence[Timing]) -> Timing | None:
    """The quickest that another agrees with. A disturbance only adds time, and a slow baseline overpays."""
    pairs = list(pairwise(sorted(timings, key=lambda timing: timing.call_us)))
    for quicker, slower in pairs if len(timings) >= TIMINGS_FOR_THE_QUICKEST else pairs[:1]:
        if slower.call_us - quicker.call_us <= max(AGREEMENT_SHARE * quicker.call_us, AGREEMENT_US):
            return quicker
    return None


def confirmed_undisturbed(timings: Sequence[Timing], device: Device) -> Timing | None:
    return confirmed([each for each in _usable(timings, FLOOR_US[device]) if not each.is_disturbed])


def _usable(timings: Sequence[Timing], floor_us: float) -> Sequence[Timing]:
    """A disturbance of the rounds with no work puts a timing at the floor. A reference that is so quick stays there."""
    above = [each for each in timings if each.call_us > floor_us]
    return timings if len(timings) - len(above) >= TIMINGS_AT_THE_FLOOR else above


def time_reference(run_once: Callable[[], Evaluated], device: Device, budget_s: float) -> TimedReference:
    """Each timing has a new process, since some disturbances last for as long as one does."""
    timings: list[Timing] = []
    deadline = time.monotonic() + budget_s
    while True:
        run = run_once()
        if not run.result.timing:
            return TimedReference(FormResult(left_out=run.failure.cause), False, run)
        timings.append(run.result.timing)
        if timing := confirmed_undisturbed(timings, device):
            return TimedReference(FormResult(timing=timing), True, run)
        if len(timings) == MAX_TIMINGS or time.monotonic() > deadline:
            timing = min(_usable(timings, FLOOR_US[device]) or timings, key=lambda each: each.call_us)
            return TimedReference(FormResult(timing=timing), False, run)
