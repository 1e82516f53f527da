"""What a trainer sends: groups of submissions for one task after another, each with device code that is new."""

import itertools
import random
import re
import secrets
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from agent_env import Task, load_task
from agent_env.records import Device
from benchmarks.row_tasks import Language, RowTask

ROOT = Path(__file__).parents[1]
GROUP, TASKS = 8, 100
LANGUAGES: dict[Device, tuple[Language, ...]] = {"cuda": ("cuda", "triton"), "cpu": ("cpp",)}
Kind = Literal["right", "wrong", "not compiling", "illegal address", "endless"]
IN_A_HUNDRED: dict[Kind, int] = {"right": 45, "wrong": 26, "not compiling": 25, "illegal address": 3, "endless": 1}
STATUSES: dict[Kind, tuple[str, ...]] = {
    "right": ("correct",),
    "wrong": ("incorrect",),
    # Triton compiles at a kernel's first call.
    "not compiling": ("compile_error", "runtime_error"),
    "illegal address": ("runtime_error",),
    "endless": ("timeout",),
}
# Where a kernel's body begins, and a statement there that makes it new.
BODIES: dict[Language, tuple[str, str]] = {
    "cuda": (r"__global__[^{;]*\{", " if (blockIdx.z == %d) return;"),
    "cpp": (r"static void \w+_kernel[^{;]*\{", " if (width == -%d) return;"),
    "triton": (r"def \w+_kernel.*:\n", "    if tl.program_id(1) == %d:\n        return\n"),
}
FAULTS: dict[Kind, str] = {
    "not compiling": "    undeclared_name;\n",
    "illegal address": " *(volatile float*)(1ull << 46) = 0;",
}
# ptxas removes a loop over a volatile local.
ENDLESS: dict[Language, str] = {"cpp": " for (volatile int spins = 1; spins;) {}", "cuda": " while (clock64() >= 0) {}"}


@dataclass(frozen=True)
class Problem:
    task: Task
    kernels: dict[Language, Callable[[bool], str]]
    """Each gives the right kernel, or a wrong one. The first language is not Triton."""


@dataclass(frozen=True)
class Sample:
    task: Task
    code: str
    kind: Kind
    language: Language


def problems(device: Device, count: int) -> list[Problem]:
    """On the GPU, the tasks of the example solutions are among them. Fewer than the usual are a sample of those."""
    found = list(_solved_tasks()) if device == "cuda" else []
    found += [problem_of(RowTask(number, device)) for number in range(max(count, TASKS) - len(found))]
    random.Random(0).shuffle(found)
    return found[:count]


def problem_of(rows: RowTask) -> Problem:
    return Problem(rows.task, {language: partial(rows.kernel, language) for language in LANGUAGES[rows.device]})


def groups(chosen: Iterator[Problem], seed: int) -> Iterator[list[Sample]]:
    rng = random.Random(seed)
    # Dealt from shuffled hundreds, since in a short run one endless kernel more or less decides the rate.
    hundred = [kind for kind, count in IN_A_HUNDRED.items() for _ in range(count)]
    kinds = itertools.chain.from_iterable(rng.sample(hundred, len(hundred)) for _ in itertools.count())
    for problem in chosen:
        language = rng.choice(list(problem.kernels))
        yield [sample(problem, kind, language) for kind in itertools.islice(kinds, GROUP)]


def sample(problem: Problem, kind: Kind, language: Language) -> Sample:
    if kind in ("illegal address", "endless"):
        language = next(iter(problem.kernels))
    body, unseen = BODIES[language]
    fault = ENDLESS[language] if kind == "endless" else FAULTS.get(kind, "")
    added = unseen % (1 + secrets.randbelow(1 << 30)) + fault
    # The source may be in a string of Python's, so only Triton's statements keep their line breaks.
    added = added if language == "triton" else added.replace("\n", "")
    code, kernels = re.subn(body, lambda found: found[0] + added, problem.kernels[language](kind != "wrong"))
    assert kernels, problem.task.id
    return Sample(problem.task, code, kind, language)


def _solved_tasks() -> Iterator[Problem]:
    mistakes = tomllib.loads((ROOT / "tests/library/mistakes.toml").read_text())
    for path in sorted(ROOT.glob("examples/solutions/*/*.py")):
        if path.stem in mistakes:
            yield Problem(load_task(path.stem), {"cuda": partial(_solution, path.read_text(), **mistakes[path.stem])})


def _solution(code: str, is_right: bool, right: str, wrong: str) -> str:
    return code if is_right else code.replace(right, wrong, 1)
