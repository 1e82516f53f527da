"""Has each form of the reference timed, once among all workers, and gives a verdict the quickest."""

import time
from collections.abc import Sequence
from typing import Any

from agent_env.records import BaselineMode, Failure
from agent_env.sandbox.worker.baselines import quickest
from agent_env.sandbox.worker.forms import FormTimer
from agent_env.sandbox.worker.job_state import JobState
from agent_env.sandbox.worker.profiles import TaskProfile

LOOK_AGAIN_S = 0.5


def time_forms(state: JobState, profile: TaskProfile, forms: Sequence[BaselineMode]) -> bool:
    """False if another job is timing them, here or on another worker. For one who doesn't hold the device."""
    profiles, setup = state.worker.profiles, state.setup
    if not profiles.missing_forms(setup, profile, forms):
        return True
    with profiles.lease_on_forms(setup, profile) as is_ours:
        if is_ours:
            timer = FormTimer(state.worker, setup, profile, state.received)
            timer.time(profiles.missing_forms(setup, profile, forms))
        return is_ours


def baseline_fields(state: JobState, profile: TaskProfile, forms: Sequence[BaselineMode]) -> dict[str, Any]:
    """Of the verdict. Waits until all of these forms are timed."""
    while not time_forms(state, profile, forms):
        time.sleep(LOOK_AGAIN_S)
        state.queue_s += LOOK_AGAIN_S
    if not (form := quickest({form: profile.forms[form] for form in forms})):
        cause = profile.forms["compile"].left_out
        raise Failure("task_error", f"its reference fails under torch.compile: {cause}", "task")
    baseline, eager = profile.forms[form].timing, profile.forms["eager"].timing
    return {"baseline": baseline, "baseline_mode": form, "eager": eager, "bound": profile.bound}
