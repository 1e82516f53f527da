"""How a judge gives up on a task, or on a submission."""

from typing import Literal


class UnfitTask(Exception):
    pass


class Failed(Exception):
    def __init__(self, outcome: Literal["incorrect", "runtime_error", "rejected"], cause: str) -> None:
        self.outcome, self.cause = outcome, cause
