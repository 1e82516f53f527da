"""A slot is the user and scratch folder of a sandboxed process. A container must be given all of them in advance."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent_env.sandbox.contract.caller import WorkerConfig

MAX_JUDGES, MAX_OBSERVED_SCRIPTS = 8, 4
MAX_SCRATCH_FILES = 65536
SlotKind = Literal["runner", "judge", "helper", "compiling_runner", "observed_script"]


@dataclass(frozen=True)
class Slot:
    kind: SlotKind
    uid: int
    gid: int
    scratch: Path


def background_threads(config: WorkerConfig) -> int:
    """How many tasks a worker prepares at once before anyone waits for them."""
    return max(1, config.jobs // 4)


def slots_of(config: WorkerConfig) -> list[Slot]:
    # One more than the judges that are kept, for one that only reads a task.
    kinds: list[SlotKind] = ["judge" for _ in range(MAX_JUDGES + 1)]
    kinds += ["helper" for _ in range(config.jobs + 1)]
    # As many again for the jobs that wait for a baseline, so that the background never has them all.
    kinds += ["compiling_runner" for _ in range(2 * background_threads(config))]
    kinds += ["observed_script" for _ in range(MAX_OBSERVED_SCRIPTS)]
    # Some submissions name /tmp outright. The next runner waits as another user, and moves in once it is empty.
    runners = [Slot("runner", config.first_uid + n, config.first_uid, Path("/tmp")) for n in range(2)]
    others = enumerate(kinds, config.first_uid + len(runners))
    return runners + [Slot(kind, uid, uid, Path(f"/scratch/{uid - config.first_uid}")) for uid, kind in others]
