"""Admits a task and times its reference as it is written, unless its profile has that already."""

from agent_env.sandbox.contract.stages import Stage
from agent_env.sandbox.worker.baselines import BASELINE_STAGES
from agent_env.sandbox.worker.job_state import JobState
from agent_env.sandbox.worker.profiles import TaskProfile

ADMISSION_STAGES: tuple[Stage, ...] = ("admit", *BASELINE_STAGES)


def known_profile(state: JobState) -> TaskProfile | None:
    """If this worker has admitted the task. Then a judge can start when it is needed."""
    profile = state.worker.profiles.remembered(state.setup)
    return profile if isinstance(profile, TaskProfile) else None


def admit(state: JobState, waits: bool = True) -> TaskProfile:
    with state.running(*ADMISSION_STAGES, waits=waits):
        return admitted_profile(state)


def admitted_profile(state: JobState) -> TaskProfile:
    """Only for whoever holds the device."""
    state.worker.judges.adopt_stored_profile(state.setup)
    return state.worker.judges.of(state.setup).profile
