"""A slot is the user and scratch folder of a sandboxed process. A container must be given all of them in advance."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent_env.sandbox.contract.caller import WorkerConfig

MAX_JUDGES = 8


@dataclass(frozen=True)
class Slot:
    kind: Literal["runner", "judge", "helper"]
    uid: int
    gid: int
    scratch: Path


def slots_of(config: WorkerConfig) -> list[Slot]:
    # One more than the judges that are kept, for one that only reads a task.
    kinds: list[Literal["judge", "helper"]] = ["judge" for _ in range(MAX_JUDGES + 1)]
    kinds += ["helper" for _ in range(config.jobs + 1)]
    # Some submissions name /tmp outright. The next runner waits as another user, and moves in once it is empty.
    runners = [Slot("runner", config.first_uid + n, config.first_uid, Path("/tmp")) for n in range(2)]
    others = enumerate(kinds, config.first_uid + len(runners))
    return runners + [Slot(kind, uid, uid, Path(f"/scratch/{uid - config.first_uid}")) for uid, kind in others]
