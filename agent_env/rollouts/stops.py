"""Why an episode ends, and whose doing that is."""

from dataclasses import dataclass
from typing import Literal

StopReason = Literal[
    "budget_spent",
    "model_stopped",
    "empty_reply",
    "refusal",
    "cut_off",
    "turn_limit",
    "token_limit",
    "time_limit",
    "context_overflow",
    "call_in_text",
    "api_error",
    "scorer_error",
    "task_error",
]
SERVERS_FAULT = frozenset({"call_in_text", "api_error"})
NOT_THE_MODELS_FAULT = SERVERS_FAULT | {"scorer_error", "task_error"}


@dataclass(frozen=True)
class Stop:
    reason: StopReason
    detail: str = ""


def is_the_models_doing(reason: str, submitted: bool) -> bool:
    """A busy server uses up the time as well as a wordy model does, so the clock alone never earns a 0."""
    return reason not in NOT_THE_MODELS_FAULT and (submitted or reason != "time_limit")
