"""What makes a reference unfit whatever its tolerance is. Each refusal says how to rewrite it."""

import copy
from contextlib import suppress
from typing import Any, get_args

import torch
from torch import nn

from agent_env.sandbox.contract.arena import dtype_name
from agent_env.sandbox.contract.rules import TOLERANCE_FLOOR
from agent_env.sandbox.contract.trees import tensors_in
from agent_env.sandbox.judge.draws import Draw
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.indices import CheckedIndices
from agent_env.sandbox.judge.reference import NORMAL_FORM, Reference
from agent_env.sandbox.judge.results import Output, is_all_finite
from agent_env.sandbox.judge.state import state_that_is_read
from agent_env.sandbox.judge.tensors import changed_count, has_nan, is_finite, same_bytes, scale_of
from agent_env.sandbox.judge.tolerance import NEAR_TIE_SHARE, Tolerance, count_wrong, matches
from agent_env.sandbox.judge.weights import WeightConstraint

# Ties that are rarer than this are accepted one by one, as near-ties are.
MAX_TIED_SHARE = NEAR_TIE_SHARE / 4
MAX_CONSTRAINED, SHOWN_NAMES = 32, 4


def random_state(reference: Reference) -> list[list[int]]:
    return [torch.get_rng_state().tolist(), torch.cuda.get_rng_state().tolist() if reference.device == "cuda" else []]


def refuse_randomness(reference: Reference, draw: Draw, answer: Output) -> None:
    """For a reference that has drawn random numbers. Calibration would take their scatter for rounding error."""
    again = reference.answer(draw.arguments)
    if not all(same_bytes(a.values, b.values) for a, b in zip(answer.results, again.results, strict=False)):
        raise UnfitTask("its reference disagrees with itself: it draws random numbers. Pass them as an input")


def refuse_deliberate_dropout(reference: Reference, draw: Draw) -> None:
    """Dropout that eval mode would switch off is off. Any other is part of the task, and we must not drop it."""
    if not reference.skipped_dropouts:
        return
    reference.skipped_dropouts.clear()
    with suppress(Exception):
        reference.answer(draw.arguments, CheckedIndices(), copy.deepcopy(reference.model).eval())
    if reference.skipped_dropouts:
        raise UnfitTask(
            f"its reference asks {min(reference.skipped_dropouts)} to drop values whatever the module's mode, and no "
            "kernel can draw the same ones. Pass the mask as an input, or follow self.training to have dropout off"
        )


def refuse_state(
    reference: Reference, fresh: nn.Module, once: dict[str, Any], twice: dict[str, Any], draw: Draw
) -> None:
    """`fresh` has never been called. State that no output reads, such as batch norm's averages, is no matter."""
    if not twice:
        return
    expected = reference.answer(draw.arguments, model=copy.deepcopy(fresh))

    def changes_the_answer(model: nn.Module) -> bool:
        with suppress(Exception):  # we may have made state that it could never have reached
            return not _agree(reference.answer(draw.arguments, CheckedIndices(), model), expected)
        return False

    # A reference that is noisy by itself is for calibration to judge.
    if not changes_the_answer(copy.deepcopy(fresh)) and (
        names := state_that_is_read(fresh, once, twice, changes_the_answer)
    ):
        shown = ", ".join(f"self.{name}" for name in names[:SHOWN_NAMES])
        raise UnfitTask(
            f"its reference keeps state between calls, in {shown}, and reads it. Pass the state as an input of "
            "forward, which may write to it in place"
        )


def _agree(first: Output, second: Output) -> bool:
    return first.structure == second.structure and all(
        matches(
            a.values, b.values, Tolerance(TOLERANCE_FLOOR.get(dtype_name(b.dtype.to_real()), 0), scale_of(b.values))
        )
        for a, b in zip(first.results, second.results, strict=True)
    )


def makes_nan(draw: Draw, answer: Output) -> str | None:
    """The name of a result with NaN that no input explains."""
    name = next((result.name for result in answer.results if has_nan(result.values)), None)
    return name if name and all(map(is_finite, tensors_in(draw.arguments))) else None


def refuse_nan(reference: Reference, draw: Draw, answer: Output) -> None:
    if name := makes_nan(draw, answer):
        if unset := [each for each, weight in reference.weights.tensors().items() if not is_finite(weight)]:
            raise UnfitTask(f"its parameter {unset[0]} is not finite, and makes NaN in {name}. Initialise it")
        raise UnfitTask(
            f"its reference makes NaN in {name} from finite inputs, so a right kernel would be refused. Look for an "
            "overflow times zero or a 0 / 0, and mask before the exp or the division, not after it"
        )


def keep_finite_with_its_weights(reference: Reference, draw: Draw) -> None:
    """An exponent, or what a root is taken of, can't have just any value. Each weight gets what it can bear."""
    weights = reference.weights

    def finite() -> bool:
        return is_all_finite(reference.answer(draw.arguments))

    weights.vary(dict.fromkeys(weights.constants, "constant"))
    if not finite():
        weights.vary({})
        return
    for name in list(weights.constants)[:MAX_CONSTRAINED]:
        others = {other: constraint for other, constraint in weights.constraints.items() if other != name}
        for constraint in (None, *get_args(WeightConstraint)):
            weights.vary(others | {name: constraint} if constraint else others)
            if finite():
                break
    reference.traits.constraints = weights.constraints


class Ties:
    """Counts how much of each result changes when the reference makes its open choices in another way."""

    def __init__(self, choices: list[str], has_normal_form: bool) -> None:
        self.choices, self.has_normal_form = choices, has_normal_form
        self.counts: dict[str, list[tuple[int, int]]] = {}

    def add(self, answer: Output, other: Output, tolerances: list[Tolerance]) -> None:
        for ours, theirs, tolerance in zip(answer.results, other.results, tolerances, strict=True):
            total = changed_count(ours.values, ours.before)
            alike = ours.values.shape == theirs.values.shape
            wrong = count_wrong(theirs.values, ours.values, tolerance) if alike else total
            self.counts.setdefault(ours.name, []).append((wrong, total))

    def refuse_if_common(self) -> None:
        for name, counts in self.counts.items():
            wrong, total = map(sum, zip(*counts, strict=True))
            if wrong > MAX_TIED_SHARE * total and sum(bool(each) for each, _ in counts) > 1:
                method = f"Give the Model a method {NORMAL_FORM}(self, output, *inputs). It"
                raise UnfitTask(
                    f"{name} has several right answers: {', and '.join(self.choices)}. "
                    f"{f'Its {NORMAL_FORM}' if self.has_normal_form else method} must return only what they all have "
                    "in common, and zero what is free in a written input. Or leave no choice open"
                )
