"""Admits a task and times its baseline, unless its profile has that already."""

from typing import Any

from agent_env.records import Baseline, BaselineMode, Failure, Timing
from agent_env.sandbox.contract.stages import Stage
from agent_env.sandbox.worker.baselines import BASELINE_STAGES, time_reference
from agent_env.sandbox.worker.context import WorkerContext
from agent_env.sandbox.worker.job_state import JobState
from agent_env.sandbox.worker.profiles import TaskProfile, TaskSetup

ADMISSION_STAGES: tuple[Stage, ...] = ("admit", *BASELINE_STAGES)
MODES: dict[Baseline, tuple[BaselineMode, ...]] = {
    "eager": ("eager",),
    "compile": ("compile",),
    "best": ("eager", "compile"),
}


def is_admitted(state: JobState) -> bool:
    """By this worker. Then there is nothing to do while the compilers work, and a judge can start when it is needed."""
    profile = state.worker.profiles.remembered(state.setup)
    if not isinstance(profile, TaskProfile):
        return False
    known = [profile.baselines.get(mode) for mode in MODES[state.options.baseline]]
    return all(known) and any(isinstance(each, Timing) for each in known)


def admit(state: JobState, waits: bool = True) -> dict[str, Any]:
    with state.running(*ADMISSION_STAGES, waits=waits):
        return baseline_fields(state)


def baseline_fields(state: JobState) -> dict[str, Any]:
    """Of the verdict. Only for whoever holds the device."""
    worker, setup, modes = state.worker, state.setup, MODES[state.options.baseline]
    worker.judges.adopt_stored_profile(setup)
    profile = worker.judges.of(setup).profile
    known = profile.baselines
    if "compile" in modes and "compile" not in profile.shared:
        worker.profiles.share_compile_baseline(setup, profile)
        if "compile" not in known:
            _time_compiled(worker, setup, profile)
    if not (times := {mode: timing for mode in modes if isinstance(timing := known[mode], Timing)}):
        raise Failure("task_error", f"its reference fails under torch.compile: {known['compile']}", "task")
    mode = min(times, key=lambda each: times[each].call_us)
    return {"baseline": times[mode], "baseline_mode": mode}


def _time_compiled(worker: WorkerContext, setup: TaskSetup, profile: TaskProfile) -> None:
    """A failure is remembered, so it must recur with the memory to itself, while the eager reference works."""
    for _ in range(2):
        timed = time_reference(worker.evaluator, worker.judges.of(setup), compiled=True)
        if timed.timing:
            profile.baselines["compile"] = timed.timing
            worker.profiles.share_compile_baseline(setup, profile, timed.timing if timed.is_confirmed else None)
            return
        if timed.last.failure.status == "timeout":
            break
        worker.judges.dismiss_down_to(0)
    worker.evaluator.run_control(worker.judges.of(setup))
    profile.baselines["compile"] = timed.last.failure
