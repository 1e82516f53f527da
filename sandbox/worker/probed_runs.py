"""Evaluations with the probe timed on either side. Only for whoever holds the device."""

from collections.abc import Callable
from dataclasses import replace

from agent_env.records import Device, Timing
from agent_env.sandbox.contract.rules import MOST_WORK_LEFT
from agent_env.sandbox.worker.disturbance import MAX_REPEATS, Probes, standing
from agent_env.sandbox.worker.evaluations import Evaluated


def probed(probes: Probes, device: Device, evaluate: Callable[[], Evaluated]) -> Evaluated:
    """The later probe only starts once nothing is left of the runner."""
    before = probes.slowdown_now(device)
    run = evaluate()
    if not run.result.timing:
        return run
    known = [each for each in (before, probes.slowdown_now(device)) if each is not None]
    return _with_slowdown(run, max(known, default=None))


def repeated_if_disturbed(probes: Probes, device: Device, evaluate: Callable[[], Evaluated]) -> Evaluated:
    """A failure in any of the runs stands. If all are disturbed one is still paid, and its timing says so."""
    runs: list[Evaluated] = []
    timings: list[Timing] = []
    while not timings or (timings[-1].is_disturbed and len(timings) <= MAX_REPEATS):
        runs.append(run := probed(probes, device, evaluate))
        if not (run.is_correct and run.result.timing) or _work_left(run) > MOST_WORK_LEFT:
            return run
        timings.append(run.result.timing)
    number, slowdown = standing(timings)
    # Or a repeat would be a second chance at being missed by the samples.
    attribution = max(runs, key=_work_left).result.attribution
    stands = replace(runs[number], result=runs[number].result.model_copy(update={"attribution": attribution}))
    return _with_slowdown(stands, slowdown)


def _work_left(run: Evaluated) -> float:
    return run.result.attribution.left if run.result.attribution else 0.0


def _with_slowdown(run: Evaluated, slowdown: float | None) -> Evaluated:
    assert run.result.timing
    timing = run.result.timing.model_copy(update={"probe_slowdown": slowdown})
    return replace(run, result=run.result.model_copy(update={"timing": timing}))
