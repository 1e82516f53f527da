"""Makes any number of tasks that all differ in their operators."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from agent_env.errors import InputError
from agent_env.generation.domains import DOMAINS
from agent_env.generation.draft import FP8, DeadEnd, Draft
from agent_env.generation.likeness import Benchmark
from agent_env.generation.sizing import default_numbers, estimate, small_numbers
from agent_env.generation.source import source_of
from agent_env.records import Difficulty, Split, Task
from agent_env.tasks.cards import CardSizes, TaskFamily

DTYPES = ("float32", "float32", "float16", "bfloat16", "bfloat16")
TEST_SHARE = 0.1
LEAST_STEPS = 2
# After so many drafts that are repeats, a domain has few new tasks left, and another gets its turn.
TRIES_IN_A_DOMAIN, TRIES_IN_ALL = 20, 20_000


class Generated(NamedTuple):
    family: TaskFamily
    draft: Draft


class Generator:
    """An endless stream, which the seed decides. So a longer table begins with the tasks of a shorter one."""

    def __init__(self, seed: int, unlike: Iterable[Task] = ()) -> None:
        self._rng = random.Random(f"tasks {seed}")
        self._benchmark = Benchmark(task.source for task in unlike)
        self._seen: set[bytes] = set()
        self.near_copies = 0

    def __iter__(self) -> Iterator[Generated]:
        while True:
            yield self._next()

    def _next(self) -> Generated:
        for tries in range(TRIES_IN_ALL):
            if tries % TRIES_IN_A_DOMAIN == 0:
                [domain] = self._rng.choices(list(DOMAINS), [share for _, share in DOMAINS.values()])
            with suppress(DeadEnd):
                return self._write(domain)
        raise InputError("no more tasks can be made that differ from those so far and from those in --unlike")

    def _write(self, domain: str) -> Generated:
        d = Draft(self._rng, self._rng.choice(DTYPES))
        DOMAINS[domain][0](d)
        if len([name for name in d.outline if name not in ("plain", "tap")]) < LEAST_STEPS:
            raise DeadEnd
        if (structure := _digest(*d.outline, *d.choices)) in self._seen:
            raise DeadEnd
        numbers, small = default_numbers(d), small_numbers(d)
        source = source_of(d, numbers)
        self._seen.add(structure)
        if self._benchmark.has_near_copy_of(source):
            self.near_copies += 1
            raise DeadEnd
        work = estimate(d, numbers)
        task = Task(
            id=f"{domain}_{_digest(source).hex()[:12]}",
            domain=domain,
            source=source,
            split=_split_of(d),
            difficulty=_difficulty_of(d, domain),
            labels=_labels_of(d, work.arithmetic_us > work.memory_us),
        )
        return Generated(TaskFamily(task, CardSizes(names=tuple(small), small=tuple(small.values()))), d)


def _digest(*parts: str) -> bytes:
    return hashlib.sha256("\n".join(parts).encode()).digest()


def _split_of(d: Draft) -> Split:
    """By its steps alone. The seed, numbers, dtypes, layouts and the choice of an activation have no say."""
    return "test" if int.from_bytes(_digest(*d.outline)[:4]) < TEST_SHARE * 2**32 else "train"


def _difficulty_of(d: Draft, domain: str) -> Difficulty:
    if domain == "attention" or len(d.products) > 1 or (d.products and len(d.titles) > 4):
        return "hard"
    return "medium" if d.products or len(d.titles) > 3 or domain in ("scans", "graphs") else "easy"


def _labels_of(d: Draft, is_compute_bound: bool) -> tuple[str, ...]:
    dtypes = {value.dtype for value, _ in (*d.inputs, *d.outputs)} | ({d.dtype} if d.products else set())
    holds = {
        "compute_bound": is_compute_bound,
        "float16": "float16" in dtypes,
        "bfloat16": "bfloat16" in dtypes,
        "float8": FP8 in dtypes,
        "integer": any("float" not in value.dtype for value, _ in d.outputs),
        "multi_output": len(d.outputs) > 1,
    }
    return tuple(sorted({*d.labels, *(label for label, is_so in holds.items() if is_so)}))
