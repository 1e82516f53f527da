"""The reward function. It reads what the tool recorded, and never the model's text."""

from collections.abc import Mapping
from typing import Any

from agent_env.errors import AgentEnvError, InputError
from agent_env.trainers.episode import EpisodeOutcome

DATA_SOURCE = "kernels"
# verl copies an episode's `extra_fields` into the reward function's `extra_info`.
OUTCOME_FIELD = "kernel_outcome"


class Unmeasured(AgentEnvError):
    """verl has no null reward. It leaves out an episode whose reward function raises, and keeps the rest."""


def compute_score(*, data_source: str, extra_info: Mapping[str, Any], **_: Any) -> dict[str, float | None]:
    # Another dataset's episodes would all seem to have submitted nothing.
    if data_source != DATA_SOURCE:
        raise InputError(f"this reward is for rows whose data_source is {DATA_SOURCE!r}, and not {str(data_source)!r}")
    outcome = EpisodeOutcome.model_validate(extra_info.get(OUTCOME_FIELD, {}))
    if outcome.reward is None:
        raise Unmeasured(f"An unmeasured episode is left out of its group. {outcome.unmeasured_because}")
    # No key is named `acc`, for which verl's validation counts a missing episode as 0.
    return {"score": outcome.reward} | outcome.metrics()
