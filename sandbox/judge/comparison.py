"""Decides whether one call's output is right."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy
import torch

from agent_env.sandbox.judge.draws import Draw, nudged
from agent_env.sandbox.judge.reference import Output, Reference
from agent_env.sandbox.judge.tolerance import (
    CHUNK,
    Tolerance,
    as_real,
    chunks,
    excess,
    scale_of,
    values_of,
    widened,
    worst_excess,
)

MAX_NUDGES = 32
# Near-ties are rare by nature, so past this many wrong elements there is nothing to explain.
MAX_EXPLAINED = 1 << 20
# Up to this share, elements that a near-tie explains leave the rest of the call as evidence.
SET_ASIDE_SHARE = 0.01


@dataclass(frozen=True)
class Case:
    """A draw with its answer."""

    draw: Draw
    expected: Output
    tolerances: list[Tolerance]


@dataclass(frozen=True)
class Comparison:
    difference: str | None = None
    worst: float = 0.0
    set_aside: bool = False


def make_case(reference: Reference, draw: Draw, pooled: list[Tolerance]) -> Case:
    expected = reference.answer(draw.arguments)
    pairs = zip(pooled, expected.leaves, strict=True)
    return Case(draw, expected, [replace(each, scale=max(each.scale, scale_of(leaf))) for each, leaf in pairs])


def compare(case: Case, got: list[torch.Tensor], reference: Reference, continuous: set[int]) -> Comparison:
    suspects, worst = [], 0.0
    for number, (leaf, expected, tolerance) in enumerate(zip(got, case.expected.leaves, case.tolerances, strict=True)):
        if (found := worst_excess(leaf, expected, tolerance)) <= 1:
            worst = max(worst, found)
            continue
        suspects.append(suspect := _Suspect(number, leaf, expected, tolerance, found))
        if not suspect.may_be_a_near_tie():
            return Comparison(suspect.describe(len(got)), found)
    for other in _other_answers(case, reference, continuous) if suspects else ():
        for suspect in suspects:
            suspect.widen(other.leaves[suspect.number])
        if all(suspect.explained() for suspect in suspects):
            break
    if wrong := next((suspect for suspect in suspects if not suspect.explained()), None):
        return Comparison(wrong.describe(len(got)), wrong.worst)
    return Comparison(worst=worst, set_aside=any(suspect.is_wide for suspect in suspects))


def wide_difference(case: Case, got: list[torch.Tensor]) -> Comparison:
    """One that would set the call aside at best, whatever explains it."""
    for number, (leaf, expected, tolerance) in enumerate(zip(got, case.expected.leaves, case.tolerances, strict=True)):
        if (found := worst_excess(leaf, expected, tolerance)) > 1:
            suspect = _Suspect(number, leaf, expected, tolerance, found)
            if suspect.is_wide:
                return Comparison(suspect.describe(len(got)), found)
    return Comparison()


def _other_answers(case: Case, reference: Reference, continuous: set[int]) -> Iterator[Output]:
    """What the reference would as rightly have said, had its rounding gone another way."""
    if exact := reference.answer_in_float64(case.draw.arguments):
        yield exact
    del exact
    for _ in range(MAX_NUDGES if continuous else 0):
        yield reference.answer(nudged(case.draw.arguments, continuous))


class _Suspect:
    """The elements of one output that are out of tolerance."""

    def __init__(
        self, number: int, got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance, worst: float
    ) -> None:
        self.number, self.tolerance, self.worst = number, tolerance, worst
        self.shape, self.total = as_real(expected).shape, as_real(expected).numel()
        self.count, found = 0, []
        for index, pair in enumerate(zip(chunks(got), chunks(expected), strict=True)):
            wrong = excess(*pair, tolerance) > 1
            if self.count <= MAX_EXPLAINED:
                found.append(wrong.nonzero().view(-1)[: MAX_EXPLAINED + 1] + index * CHUNK)
            self.count += int(wrong.sum())
        self.is_wide = self.count > SET_ASIDE_SHARE * self.total
        self.positions = torch.cat(found)
        self.got, self.expected = values_of(got)[self.positions], values_of(expected)[self.positions]
        self.unexplained = torch.ones_like(self.positions, dtype=torch.bool)
        self.lowest = self.highest = widened(self.expected)

    def may_be_a_near_tie(self) -> bool:
        return self.count <= MAX_EXPLAINED and not (self.got.isnan() & self.expected.isfinite()).any()

    def widen(self, answer: torch.Tensor) -> None:
        if as_real(answer).shape != self.shape:
            return
        other = values_of(answer)[self.positions].to(self.expected.dtype)
        self.unexplained &= excess(self.got, other, self.tolerance) > 1
        if other.is_floating_point():
            # An ill-conditioned element takes a new value every time, so no single one would match.
            other = widened(other).nan_to_num(math.nan, math.nan, math.nan)
            self.lowest, self.highest = self.lowest.fmin(other), self.highest.fmax(other)
            spread, got = self.highest - self.lowest, widened(self.got)
            self.unexplained &= ~((got >= self.lowest - spread) & (got <= self.highest + spread))

    def explained(self) -> bool:
        return not self.unexplained.any()

    def describe(self, outputs: int) -> str:
        first = int(self.unexplained.nonzero()[0])
        # Torch's function of this name imports sympy, which takes seconds.
        index = [int(at) for at in numpy.unravel_index(int(self.positions[first]), self.shape)]
        got, expected = self.got[first].item(), self.expected[first].item()
        name = f"output {self.number + 1}" if outputs > 1 else "the output"
        text = f"{self.count:,} of {self.total:,} elements of {name} differ. The first is at {index}: "
        if not self.expected.is_floating_point():
            return f"{text}got {got}, expected {expected}."
        allowed = self.tolerance.allowed(widened(self.expected[first])).item()
        hint = " NaN is also what memory holds when nothing has written to it." * math.isnan(got)
        return f"{text}got {got:.6g}, expected {expected:.6g} within {allowed:.2g}.{hint}"
