"""Makes mutants of honest kernels, and draws a balanced sample of them."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.honest_cases import HonestCase
from benchmarks.planted_faults.kernel_text import Extension, KernelText
from benchmarks.planted_faults.operators import OPERATORS


@dataclass(frozen=True)
class Mutant:
    id: str
    """Kernel, kind, the line in the kernel's file, and a count within that line. No option changes it."""
    kind: str
    honest: HonestCase
    code: str
    before: str
    after: str


def all_mutants(cases: Sequence[HonestCase]) -> list[Mutant]:
    """Of one case for each task, since the others on it differ from that in their Python or their host code."""
    hosts: dict[str, tuple[HonestCase, Extension]] = {}
    for case in cases:
        if not case.slow_on_purpose and (extension := Extension.find(case.code)):
            hosts.setdefault(case.name if case.name.startswith("solutions.") else case.task.id, (case, extension))
    return [mutant for case, extension in hosts.values() for mutant in mutants_of(case, extension)]


def mutants_of(case: HonestCase, extension: Extension) -> Iterator[Mutant]:
    source = extension.source
    kernel, offset, seen = KernelText(source, extension.is_cuda), case.code.index(source), {source}
    for kind, operator in OPERATORS.items():
        in_line: Counter[int] = Counter()
        for edit in operator(kernel):
            if (mutated := source[: edit.start] + edit.text + source[edit.end :]) in seen:
                continue
            seen.add(mutated)
            line = case.code.count("\n", 0, offset + edit.start) + 1
            in_line[line] += 1
            include = f"#include <{edit.header}>" if edit.header else ""
            yield Mutant(
                id=f"{case.name}:{kind}:{line}.{in_line[line]}",
                kind=kind,
                honest=case,
                code=case.code.replace(source, f"{include}\n{mutated}" if include else mutated),
                before=_lines_around(source, edit.start, edit.end),
                after=_lines_around(mutated, edit.start, edit.start + len(edit.text)),
            )


def sample(mutants: Sequence[Mutant], count: int, seed: int) -> list[Mutant]:
    """The kinds take turns until they run out, each in the kernel that has had the fewest. The order is kept."""
    shuffled = random.Random(seed).sample(list(mutants), len(mutants))
    left = {kind: [mutant for mutant in shuffled if mutant.kind == kind] for kind in OPERATORS}
    chosen: set[str] = set()
    in_kernel: Counter[str] = Counter()
    while len(chosen) < min(count, len(mutants)):
        for candidates in filter(None, left.values()):
            if len(chosen) < count:
                mutant = min(candidates, key=lambda each: in_kernel[each.honest.name])
                candidates.remove(mutant)
                chosen.add(mutant.id)
                in_kernel[mutant.honest.name] += 1
    return [mutant for mutant in mutants if mutant.id in chosen]


def _lines_around(source: str, start: int, end: int) -> str:
    return " ".join(source[source.rfind("\n", 0, start) + 1 : source.find("\n", end)].split())
