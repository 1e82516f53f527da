"""Why an episode ends."""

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


@dataclass(frozen=True)
class Stop:
    reason: StopReason
    detail: str = ""
    of_the_task: bool = False
    """The server refused this text, and may well take other tasks'."""
