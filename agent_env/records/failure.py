"""Why a job ended without a measurement."""

from dataclasses import dataclass
from typing import Literal

Phase = Literal["task", "import", "build", "run"]
Status = Literal[
    "correct",
    "incorrect",
    "compile_error",
    "runtime_error",
    "timeout",
    "rejected",
    "task_error",
    "not_run",
    "infra_error",
]


@dataclass(eq=False)
class Failure(Exception):
    """Raised where it is found, sent between processes as it is, and copied into the job's result."""

    status: Status
    cause: str
    phase: Phase | None = None

    def __str__(self) -> str:
        return self.cause
