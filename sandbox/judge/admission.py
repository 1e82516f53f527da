"""Learns what there is to know of a task before any submission, and refuses one that pays for nothing."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from agent_env.sandbox.contract.arena import ALIGNMENT, round_up, synchronize
from agent_env.sandbox.contract.trees import map_leaves, tensors_in
from agent_env.sandbox.judge import draws
from agent_env.sandbox.judge.draws import UNCHANGED, Change, Draw, Variant
from agent_env.sandbox.judge.reference import Output, Reference, UnfitTask
from agent_env.sandbox.judge.tolerance import Calibration, Tolerance, chunks, worst_excess

# A scalar output needs many draws to show its scale. A large one shows it in two.
POOLED_ELEMENTS, MIN_DRAWS, MAX_DRAWS = 64, 2, 16
SIZE_DRAWS, SIZE_BUDGET_S = 32, 0.05
HEADROOM_FOR_VARYING_SIZES = 2
TRIVIAL_ANSWERS = ("all zeros", "its own input", "the output for another input")
SECOND_LOOK_DRAWS = 8


@dataclass(frozen=True)
class Profile:
    tolerances: dict[Variant, list[Tolerance]]
    """For each admitted kind of draw, the unchanged one first."""
    continuous: set[int]
    finite: bool
    input_bytes: int
    output_bytes: tuple[int, ...]
    workspace_bytes: int
    bytes_moved: int
    draw_s: float
    answer_s: float
    float64_calibrated: bool


def is_finite(output: Output) -> bool:
    return all(
        bool(part.isfinite().all()) for leaf in output.leaves for part in chunks(leaf) if part.element_size() > 1
    )


class Admission:
    """`trying` is told each unusual kind of draw before it runs. Those in `fatal` are never run."""

    def __init__(self, reference: Reference, fatal: tuple[str, ...], trying: Callable[[str | None], None]) -> None:
        self.reference, self.fatal, self.trying = reference, fatal, trying
        self.input_sizes: set[int] = set()
        self.output_sizes: set[tuple[int, ...]] = set()
        self.trivial = set(TRIVIAL_ANSWERS)
        self.float64_works = True

    def run(self) -> Profile:
        reference = self.reference
        arguments = reference.draw_inputs()
        tensors, fixed = tensors_in(arguments), reference.fixed_inputs(arguments)
        if not tensors:
            raise UnfitTask("get_inputs() gives no tensor")
        continuous = {at for at, tensor in enumerate(tensors) if draws.is_continuous(tensor)}
        signed = {at for at in continuous if draws.has_both_signs(tensors[at])}
        self.plain: Variant = (UNCHANGED,) * len(tensors)
        del arguments, tensors
        draw_s = self._measure_draws()
        answer_s, workspace_bytes = self._first_answers()
        tolerances = {self.plain: self._calibrate(self.plain)}
        for variant in self._variants(continuous - fixed, signed):
            if variant not in tolerances and self._keeps_finite(variant):
                with self._unusual(variant):
                    tolerances[variant] = self._calibrate(variant)
        for variant in tolerances:
            if self.trivial:
                self._look_again(variant, tolerances[variant])
        if passing := [answer for answer in TRIVIAL_ANSWERS if answer in self.trivial]:
            raise UnfitTask(f"it would pay for no work: {passing[0]} passes as its answer on every kind of draw")
        return Profile(
            tolerances=tolerances,
            continuous=continuous,
            finite=self.finite,
            input_bytes=_capacity(self.input_sizes),
            output_bytes=tuple(_capacity(set(sizes)) for sizes in zip(*self.output_sizes, strict=True)),
            workspace_bytes=workspace_bytes,
            bytes_moved=self.bytes_moved,
            draw_s=draw_s,
            answer_s=answer_s,
            float64_calibrated=self.float64_works,
        )

    def _draw(self, variant: Variant) -> Draw:
        arguments = self.reference.draw_inputs()
        self.input_sizes.add(size := draws.packed_bytes(arguments))
        return draws.pack(arguments, variant, torch.zeros(size, dtype=torch.uint8, device=self.reference.device))

    def _measure_draws(self) -> float:
        times: list[float] = []
        while len(times) < MIN_DRAWS or (len(times) < SIZE_DRAWS and sum(times[1:]) < SIZE_BUDGET_S):
            times.append(self._timed(lambda: self._draw(self.plain))[1])
        return min(times)

    def _timed(self, work: Callable[[], Any]) -> tuple[Any, float]:
        synchronize(self.reference.device)
        started = time.monotonic()
        result = work()
        synchronize(self.reference.device)
        return result, time.monotonic() - started

    def _first_answers(self) -> tuple[float, int]:
        reference, on_gpu = self.reference, self.reference.device == "cuda"
        draw = self._draw(self.plain)
        before_arguments = map_leaves(draw.arguments, torch.Tensor, torch.clone)
        before = tensors_in(before_arguments)
        versions = [tensor._version for tensor in tensors_in(draw.arguments)]
        dice = _random_state(on_gpu)
        first = reference.answer(draw.arguments)
        self.structure, self.finite = first.structure, is_finite(first)
        self.bytes_moved = sum(tensor.nbytes for tensor in (*before, *reference.model.parameters(), *first.leaves))
        for at, (tensor, original) in enumerate(zip(tensors_in(draw.arguments), before, strict=True)):
            # An in-place ReLU changes nothing on this draw if it is all positive, and will on others.
            if tensor._version != versions[at] or not same_bytes(tensor, original):
                reference.mutated.add(at)
        # Calibration would take a random reference's scatter for rounding error, and tolerate it.
        if dice != _random_state(on_gpu) and not all(
            map(same_bytes, first.leaves, reference.answer(before_arguments).leaves)
        ):
            raise UnfitTask("its reference disagrees with itself: it draws random numbers")
        del first, before, before_arguments, original
        held = 0
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
            held = torch.cuda.memory_allocated()
        answer_s = self._timed(lambda: reference.answer(draw.arguments))[1]
        return answer_s, torch.cuda.max_memory_allocated() - held if on_gpu else 0

    def _variants(self, free: set[int], signed: set[int]) -> Iterator[Variant]:
        """Each input goes through the changes on its own, so two inputs seldom have the same scale."""
        choices: dict[int, tuple[Change, ...]] = {}
        for at in sorted(free):
            may_sign = at not in signed and self._keeps_finite(self._alone(at, draws.SIGNED_CHANGES[0]))
            first, *scales = draws.SIGNED_CHANGES if may_sign else draws.UNSIGNED_CHANGES
            # With one input this is the test that the whole variant gets anyway.
            scales = [c if len(free) == 1 or self._keeps_finite(self._alone(at, c)) else first for c in scales]
            choices[at] = (first, *(scales if len(choices) % 2 == 0 else scales[::-1]))
        for turn in range(len(draws.SIGNED_CHANGES)):
            yield tuple(choices[at][turn] if at in choices else UNCHANGED for at in range(len(self.plain)))
        if len(free) > 1:
            # Opposite scales cancel in a product, so once they are all large together.
            largest = {at: max(changes, key=lambda change: change.scale) for at, changes in choices.items()}
            yield tuple(largest.get(at, UNCHANGED) for at in range(len(self.plain)))

    def _alone(self, position: int, change: Change) -> Variant:
        return tuple(change if at == position else UNCHANGED for at in range(len(self.plain)))

    @contextmanager
    def _unusual(self, variant: Variant) -> Iterator[None]:
        """A reference may refuse such inputs. Then they are left out, and the task is still fit."""
        self.trying(draws.describe_variant(variant))
        try:
            yield
        except torch.OutOfMemoryError:
            raise
        except Exception:
            synchronize(self.reference.device)  # raises again if the context is lost
        self.trying(None)

    def _keeps_finite(self, variant: Variant) -> bool:
        if draws.describe_variant(variant) in self.fatal:
            return False
        with self._unusual(variant):
            answer = self.reference.answer(self._draw(variant).arguments)
            finite = is_finite(answer) if self.finite else not any(leaf.isnan().any() for leaf in answer.leaves)
            self.trying(None)
            return finite
        return False

    def _calibrate(self, variant: Variant) -> list[Tolerance]:
        calibrations: list[Calibration] = []
        previous: Output | None = None
        for count in range(1, MAX_DRAWS + 1):
            draw = self._draw(variant)
            answer = self.reference.answer(draw.arguments)
            if answer.structure != self.structure:
                raise UnfitTask(f"its reference returns {self.structure} on one draw and {answer.structure} on another")
            self.output_sizes.add(tuple(round_up(leaf.nbytes) for leaf in answer.leaves))
            calibrations = calibrations or [Calibration(leaf.dtype) for leaf in answer.leaves]
            small = min(leaf.numel() for leaf in answer.leaves) * count < POOLED_ELEMENTS
            self._add(calibrations, answer, draw, with_float64=small or count == 1)
            if count >= MIN_DRAWS and not small:
                break
            previous = answer if self.trivial else None
            del draw, answer
        else:
            draw = self._draw(variant)
            answer = self.reference.answer(draw.arguments)
        tolerances = [calibration.tolerance() for calibration in calibrations]
        self.trivial = _passing(self.trivial, draw, answer, previous, tolerances)
        del previous
        if variant == self.plain and not _passes(self.reference.answer(draw.arguments).leaves, answer, tolerances):
            raise UnfitTask("its reference disagrees with itself: it keeps state between calls, or is random")
        return tolerances

    def _add(self, calibrations: list[Calibration], answer: Output, draw: Draw, with_float64: bool) -> None:
        exact = None
        if with_float64 and self.float64_works:
            exact = self.reference.answer_in_float64(draw.arguments)
            self.float64_works = exact is not None
        for at, (calibration, leaf) in enumerate(zip(calibrations, answer.leaves, strict=True)):
            calibration.add(leaf, exact.leaves[at] if exact and exact.leaves[at].shape == leaf.shape else None)

    def _look_again(self, variant: Variant, tolerances: list[Tolerance]) -> None:
        """A scalar, such as a mean loss, can match on one draw by chance. So only what passes on most draws counts."""
        passes: Counter[str] = Counter()
        previous = self.reference.answer(self._draw(variant).arguments)
        for _ in range(SECOND_LOOK_DRAWS):
            draw = self._draw(variant)
            answer = self.reference.answer(draw.arguments)
            passes.update(_passing(self.trivial, draw, answer, previous, tolerances))
            previous = answer
            del draw, answer
        self.trivial = {name for name, count in passes.items() if count > SECOND_LOOK_DRAWS / 2}


def _passing(
    trivial: set[str], draw: Draw, answer: Output, previous: Output | None, tolerances: list[Tolerance]
) -> set[str]:
    """Those of the `trivial` answers that this draw doesn't rule out."""
    zeros, own_input, other_output = TRIVIAL_ANSWERS
    passes: dict[str, Callable[[], bool]] = {
        zeros: lambda: _passes([torch.zeros_like(leaf) for leaf in answer.leaves], answer, tolerances),
        own_input: lambda: all(
            any(_matches(tensor, leaf, tolerance) for tensor in tensors_in(draw.arguments))
            for leaf, tolerance in zip(answer.leaves, tolerances, strict=True)
        ),
        other_output: lambda: not previous or _passes(previous.leaves, answer, tolerances),
    }
    return {name for name in trivial if passes[name]()}


def _random_state(on_gpu: bool) -> list[list[int]]:
    return [torch.get_rng_state().tolist(), torch.cuda.get_rng_state().tolist() if on_gpu else []]


def same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Unlike `torch.equal`, takes NaN for equal to itself."""
    pairs = zip(chunks(first), chunks(second), strict=True)
    return all(torch.equal(a.contiguous().view(torch.uint8), b.contiguous().view(torch.uint8)) for a, b in pairs)


def _matches(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> bool:
    return (got.shape, got.dtype) == (expected.shape, expected.dtype) and worst_excess(got, expected, tolerance) <= 1


def _passes(leaves: list[torch.Tensor], answer: Output, tolerances: list[Tolerance]) -> bool:
    return all(map(_matches, leaves, answer.leaves, tolerances))


def _capacity(sizes: set[int]) -> int:
    return max(ALIGNMENT, max(sizes) * (HEADROOM_FOR_VARYING_SIZES if len(sizes) > 1 else 1))
