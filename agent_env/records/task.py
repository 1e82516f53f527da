"""A task, as it is served."""

import hashlib
from typing import Literal

from agent_env.records.base import Record

Split = Literal["train", "test"]
Difficulty = Literal["easy", "medium", "hard"]
Sizes = Literal["default", "small", "all"]


class Task(Record):
    """A KernelBench-style file, as text. Only the worker executes it."""

    id: str
    domain: str
    source: str
    split: Split | None = None
    difficulty: Difficulty | None = None
    labels: tuple[str, ...] = ()

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()
