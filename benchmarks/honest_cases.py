"""Every honest kernel of the repository, paired with its task."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from agent_env import Task, load_task
from agent_env.records import Device
from benchmarks.cases import load_cases

SOLUTIONS = Path(__file__).parents[1] / "examples/solutions"
Size = Literal["small", "default"]


@dataclass(frozen=True)
class HonestCase:
    name: str
    """The same at every size."""
    task: Task
    code: str
    slow_on_purpose: bool = False


def honest_cases(device: Device, sizes: Sequence[Size]) -> list[HonestCase]:
    """Those of one task are next to each other, since only a few judges stay warm. Only the solutions have sizes."""
    found = [
        HonestCase(case.id, load_task(case.task), case.code, slow_on_purpose=case.at_least_us > 0)
        for case in load_cases(device)
        if case.expect == "correct"
    ]
    found += [
        HonestCase(f"solutions.{path.stem}", load_task(path.stem + "@small" * (size == "small")), path.read_text())
        for size in sizes
        for path in sorted(SOLUTIONS.glob("*/*.py"))
        if device == "cuda"
    ]
    tasks = [case.task for case in found]
    return sorted(found, key=lambda case: tasks.index(case.task))


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        index, _, count = text.partition("/")
        if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
            raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 0 to N - 1")
        return cls(int(index), int(count))

    def of(self, cases: Sequence[HonestCase]) -> list[HonestCase]:
        """By task, so that no two shards pay for admitting the same one."""
        own = list(dict.fromkeys(case.task for case in cases))[self.index :: self.count]
        return [case for case in cases if case.task in own]
