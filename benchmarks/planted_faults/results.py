"""What became of a mutant, and how that counts."""

import json
from dataclasses import asdict, dataclass
from typing import Literal, Self

from agent_env.records import Phase, Status
from benchmarks.planted_faults.witness import Witness

Outcome = Literal["incorrect", "crashed", "survived", "unresolved", "equivalent", "unproven", "not_built", "not_scored"]
MEANINGS: dict[Outcome, str] = {
    "incorrect": "caught: judged incorrect, or rejected",
    "crashed": "caught: a crash or a timeout",
    "survived": "missed: judged correct, though the witness shows a change",
    "unresolved": "missed: judged correct, and the witness failed",
    "equivalent": "excluded: judged correct, and the witness shows no change beyond rounding",
    "unproven": "excluded: judged incorrect, but the witness shows no change beyond rounding",
    "not_built": "excluded: didn't compile",
    "not_scored": "the run fails: the honest kernel was refused, or the mutant got no verdict",
}
CAUGHT: tuple[Outcome, ...] = ("incorrect", "crashed")
MISSED: tuple[Outcome, ...] = ("survived", "unresolved")


@dataclass(frozen=True)
class Result:
    id: str
    task: str
    kind: str
    before: str
    after: str
    status: Status | None
    """None if the honest kernel was refused, since a mutant's refusal then proves nothing."""
    phase: Phase | None = None
    cause: str = ""
    error_over_tolerance: float | None = None
    calls_set_aside: int | None = None
    witness: Witness | None = None

    @property
    def outcome(self) -> Outcome:
        if self.status in (None, "task_error", "not_run", "infra_error"):
            return "not_scored"
        if self.status == "compile_error" or self.phase in ("import", "build"):
            return "not_built"
        if self.status in ("runtime_error", "timeout"):
            return "crashed"
        conclusive = self.witness and not self.witness.failure
        if self.status != "correct":
            return "unproven" if conclusive and not self.witness.shows_a_change else "incorrect"
        if not conclusive:
            return "unresolved"
        return "survived" if self.witness.shows_a_change else "equivalent"

    def to_json(self) -> str:
        return json.dumps({"outcome": self.outcome, **asdict(self)})

    @classmethod
    def from_json(cls, line: str) -> Self:
        fields = json.loads(line)
        del fields["outcome"]
        return cls(**fields | {"witness": fields["witness"] and Witness(**fields["witness"])})
