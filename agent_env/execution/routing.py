"""Which worker gets a job. Pure."""

import hashlib
from collections.abc import Sequence
from typing import Protocol, TypeVar

# A worker keeps a warm judge for each recent task, so a task stays with it unless it is this much busier.
HOME_LEAD = 2


class Loadable(Protocol):
    name: str
    room: int
    load: int


Worker = TypeVar("Worker", bound=Loadable)


def choose(workers: Sequence[Worker], task_sha256: str) -> Worker | None:
    """None if all are full.

    Ranking by a hash gives every caller the same worker for a task, and one that comes or goes moves no other's tasks.
    """
    if not (free := [worker for worker in workers if worker.load < worker.room]):
        return None
    ranked = sorted(free, key=lambda worker: hashlib.sha256(f"{task_sha256} {worker.name}".encode()).digest())
    least = min(worker.load for worker in free)
    return next(worker for worker in ranked if worker.load <= least + HOME_LEAD)
