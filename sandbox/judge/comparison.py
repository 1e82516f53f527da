"""Decides whether one call's results are right."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import torch

from agent_env.sandbox.judge.choices import OtherChoices
from agent_env.sandbox.judge.draws import Draw, perturbed
from agent_env.sandbox.judge.error_pattern import describe_pattern
from agent_env.sandbox.judge.noise import NoiseMode
from agent_env.sandbox.judge.reference import Reference
from agent_env.sandbox.judge.results import Output, ResultTensor
from agent_env.sandbox.judge.tensors import CHUNK, changed_count, chunks, index_of, scale_of, widened
from agent_env.sandbox.judge.tolerance import (
    NEAR_TIE_SHARE,
    Tolerance,
    count_wrong,
    excess,
    within_a_step,
    worst_excess,
)

MAX_PERTURBATIONS = 32
# Rounding also happens where no input can be moved, as in angles from positions. Noise on every operand shows that, but
# may upset exact steps too, so it is only for a few elements that are nearly right.
MAX_NOISY_RUNS, NOISY_ULPS, NEARLY_RIGHT = 8, 2, 8.0
# Near-ties are rare by nature, so past this many wrong elements there is nothing to explain.
MAX_EXPLAINED = 1 << 20
# In a small output one tie is a large share. So many may each be what the reference also says, at no cost.
FEW_TIES = 8


@dataclass(frozen=True)
class Case:
    """A draw with its answer."""

    draw: Draw
    expected: Output
    tolerances: list[Tolerance]


@dataclass(frozen=True)
class Comparison:
    differences: tuple[str, ...] = ()
    """One for each result that is wrong."""
    worst: float = 0.0
    set_aside: str | None = None
    """How it differs, if near-ties explain that but it is too much for the call to count as evidence."""


def make_case(reference: Reference, draw: Draw, pooled: list[Tolerance]) -> Case:
    expected = reference.answer(draw.arguments)
    pairs = zip(pooled, expected.results, strict=True)
    return Case(draw, expected, [replace(each, scale=max(each.scale, _scale(each, result))) for each, result in pairs])


def _scale(tolerance: Tolerance, result: ResultTensor) -> float:
    return scale_of(result.values, result.before, tolerance.sentinel) if tolerance.relative else 0.0


def compare(case: Case, got: list[torch.Tensor], reference: Reference, continuous: set[int]) -> Comparison:
    mismatches, worst = _mismatches(case, got)
    # Where the reference's rounding moves many elements, so does doing without it.
    if any(each.may_be_a_near_tie or each.tolerance.near_tie_share > NEAR_TIE_SHARE for each in mismatches):
        if exact := reference.exact_answer(case.draw.arguments):
            for mismatch in mismatches:
                mismatch.accept(exact.results[mismatch.number].values)
        del exact
    others = _other_answers(case, reference, continuous, all(each.is_nearly_right for each in mismatches))
    while any(each.may_be_a_near_tie and not each.explained for each in mismatches) and (other := next(others, None)):
        for mismatch in mismatches:
            mismatch.widen(other.results[mismatch.number].values)
    if wrong := [mismatch for mismatch in mismatches if not mismatch.explained]:
        return Comparison(tuple(each.describe() for each in wrong), max(each.worst for each in wrong))
    return Comparison(worst=worst, set_aside=next((each.summary for each in mismatches if each.is_no_evidence), None))


def is_far_off(case: Case, got: list[torch.Tensor]) -> bool:
    """Whether it would set the call aside at best, whatever explains it. Runs no reference."""
    return any(
        count_wrong(values, result.values, tolerance) > _most_near_ties(result, tolerance)
        for values, result, tolerance in zip(got, case.expected.results, case.tolerances, strict=True)
    )


def wide_differences(case: Case, got: list[torch.Tensor]) -> Comparison:
    wide = [mismatch for mismatch in _mismatches(case, got)[0] if mismatch.is_wide]
    return Comparison(tuple(each.describe() for each in wide), max((each.worst for each in wide), default=0.0))


def _most_near_ties(result: ResultTensor, tolerance: Tolerance) -> float:
    expected = tolerance.near_tie_share * changed_count(result.values, result.before)
    return expected + (3 * math.sqrt(expected) if tolerance.near_tie_share > NEAR_TIE_SHARE else 0)


def _mismatches(case: Case, got: list[torch.Tensor]) -> tuple[list["_Mismatch"], float]:
    """With the largest excess among the other results."""
    mismatches, worst = [], 0.0
    for number, (values, result, tolerance) in enumerate(zip(got, case.expected.results, case.tolerances, strict=True)):
        if (found := worst_excess(values, result.values, tolerance)) > 1:
            mismatches.append(_Mismatch(number, values, result, tolerance, found))
        else:
            worst = max(worst, found)
    return mismatches, worst


def _other_answers(case: Case, reference: Reference, continuous: set[int], with_noise: bool) -> Iterator[Output]:
    """What the reference would as rightly have said, had its rounding or its ties gone another way."""
    has_choices, arguments = reference.traits.has_choices, case.draw.arguments
    perturbations = MAX_PERTURBATIONS if continuous or has_choices else 0
    for run in range(perturbations + MAX_NOISY_RUNS * with_noise):
        other = None
        with suppress(Exception):  # it may refuse what we have made of its inputs, and then explains nothing
            if run < perturbations:
                moved = perturbed(arguments, continuous, reference.tf32)
                other = reference.answer(moved, OtherChoices() if has_choices else None)
            else:
                other = reference.answer(arguments, NoiseMode(NOISY_ULPS * torch.finfo(torch.float32).eps))
        if other and other.structure == case.expected.structure:
            yield other


class _Mismatch:
    """The elements of one result that are out of tolerance."""

    def __init__(
        self, number: int, got: torch.Tensor, result: ResultTensor, tolerance: Tolerance, worst: float
    ) -> None:
        self.number, self.all_got, self.result, self.tolerance, self.worst = number, got, result, tolerance, worst
        self._find([result.values])

    def _find(self, answers: list[torch.Tensor]) -> None:
        """`differing` counts those that match none of the answers. Those that need explaining are kept."""
        self.differing, self.count, found = 0, 0, []
        for index, (got, *parts) in enumerate(zip(chunks(self.all_got), *map(chunks, answers), strict=True)):
            wrong = torch.ones_like(got, dtype=torch.bool)
            for part in parts:
                wrong &= excess(got, part, self.tolerance) > 1
            self.differing += int(wrong.count_nonzero())
            for part in parts if self.tolerance.stepped else ():
                wrong &= ~within_a_step(got, part, self.result.dtype)
            if self.count <= MAX_EXPLAINED:
                found.append(wrong.nonzero().view(-1)[: MAX_EXPLAINED + 1] + index * CHUNK)
            self.count += int(wrong.count_nonzero())
        self.positions = torch.cat(found)
        self.got, self.expected = self.all_got.take(self.positions), self.result.values.take(self.positions)
        self.unmatched = torch.ones_like(self.positions, dtype=torch.bool)
        self.unexplained = self.unmatched.clone()
        self.lowest = self.highest = widened(self.expected)
        self.may_be_a_near_tie = self.count <= MAX_EXPLAINED and not (self.got.isnan() & self.expected.isfinite()).any()

    def accept(self, exact: torch.Tensor) -> None:
        """To be more exact than the reference is simply right."""
        if exact.shape == self.result.values.shape:
            self._find([self.result.values, exact.to(self.result.values.dtype)])
            self.widen(exact)

    def widen(self, answer: torch.Tensor) -> None:
        if answer.shape != self.result.values.shape or not self.may_be_a_near_tie:
            return
        other = answer.take(self.positions).to(self.expected.dtype)
        self.unmatched &= excess(self.got, other, self.tolerance) > 1
        self.unexplained &= self.unmatched
        if other.is_floating_point() or self.tolerance.stepped:
            # An ill-conditioned element takes a new value every time, so no single one would match.
            other = widened(other).nan_to_num(math.nan, math.nan, math.nan)
            self.lowest, self.highest = self.lowest.fmin(other), self.highest.fmax(other)
            spread, got = self.highest - self.lowest, widened(self.got)
            self.unexplained &= ~((got >= self.lowest - spread) & (got <= self.highest + spread))

    @property
    def explained(self) -> bool:
        return not self.unexplained.any()

    @property
    def is_wide(self) -> bool:
        return self.differing > _most_near_ties(self.result, self.tolerance)

    @property
    def is_nearly_right(self) -> bool:
        return self.worst <= NEARLY_RIGHT and not self.is_wide

    @property
    def is_no_evidence(self) -> bool:
        few_ties = self.differing <= FEW_TIES and not self.result.values.is_floating_point()
        return self.is_wide and not (few_ties and not self.unmatched.any())

    @property
    def summary(self) -> str:
        return f"{self.differing:,} of {self.result.values.numel():,} elements of {self.result.name} differ"

    def describe(self) -> str:
        if self.explained:
            return f"{self.summary} by one step, which is more than rounding explains."
        first = int(self.unexplained.nonzero()[0])
        got, expected = self.got[first].item(), self.expected[first].item()
        text = f"{self.summary}. The first is at {index_of(int(self.positions[first]), self.result.values.shape)}: "
        hint = " NaN is also what memory holds when nothing has written to it." * math.isnan(got)
        if self.result.before is not None and self.result.before.take(self.positions[first]).item() == got:
            hint = " That is what it held before the call. The reference writes to it, and so must you."
        hint += describe_pattern(self.result.values.shape, self.count, self.positions, self.got, self.expected)
        if not self.tolerance.relative:
            return f"{text}got {got}, expected {expected}.{hint}"
        allowed = self.tolerance.allowed(widened(self.expected[first])).item()
        return f"{text}got {got:.6g}, expected {expected:.6g} within {allowed:.2g}.{hint}"
