"""A slot is the user and scratch folder that a cell runs in. A container has to be given all of them in advance."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent_env.sandbox.contract.messages import WorkerConfig

MAX_JUDGES = 8


@dataclass(frozen=True)
class Slot:
    kind: Literal["runner", "judge", "helper"]
    uid: int
    scratch: Path


def slots_of(config: WorkerConfig) -> list[Slot]:
    # One more than the judges that are kept, for one that only reads a task.
    kinds: list[Literal["judge", "helper"]] = ["judge" for _ in range(MAX_JUDGES + 1)]
    kinds += ["helper" for _ in range(config.jobs + 1)]
    # There is one runner at a time, and it gets /tmp because some submissions name that folder outright.
    runner = Slot("runner", config.first_uid, Path("/tmp"))
    return [runner] + [Slot(kind, config.first_uid + n, Path(f"/scratch/{n}")) for n, kind in enumerate(kinds, 1)]
