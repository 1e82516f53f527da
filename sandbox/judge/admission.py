"""Learns what there is to know of a task before any submission, and refuses one on which a verdict could be wrong."""

import copy
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from agent_env.sandbox.contract.arena import ALIGNMENT, round_up, synchronize
from agent_env.sandbox.contract.pickling import HiddenTensor
from agent_env.sandbox.contract.trees import tensors_in
from agent_env.sandbox.judge import draws, soundness
from agent_env.sandbox.judge.allocator import prevent_fragmentation
from agent_env.sandbox.judge.bound.counting import count_work
from agent_env.sandbox.judge.bound.roofline import Work
from agent_env.sandbox.judge.calibration import Calibration, Unstable
from agent_env.sandbox.judge.choices import OtherChoices
from agent_env.sandbox.judge.draws import Draw, Variant
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.reference import NORMAL_FORM, Reference, UnknownWrite
from agent_env.sandbox.judge.remembering import refuse_remembered_work
from agent_env.sandbox.judge.results import Output, is_all_finite
from agent_env.sandbox.judge.shapes import ANY_SHAPE, Shape, Signature, choose_shapes, draw_shape, signature_of
from agent_env.sandbox.judge.state import changed_state, state_of
from agent_env.sandbox.judge.tensors import changed_count, same_bytes
from agent_env.sandbox.judge.tolerance import Tolerance, matches
from agent_env.sandbox.judge.trivial import Dataflow, TrivialAnswers
from agent_env.sandbox.judge.variants import Variants

# A scalar output needs many draws to show its scale. A large one shows it in two.
POOLED_ELEMENTS, MIN_DRAWS, MAX_DRAWS = 64, 2, 16
TIE_ELEMENTS = 4096
SIZE_DRAWS, SIZE_BUDGET_S = 32, 0.05
HEADROOM_FOR_VARYING_SIZES = 2
SECOND_LOOK_DRAWS = 8
CORNER = 16
COUNTING = "counting its work"


@dataclass(frozen=True)
class AdmissionResult:
    tolerances: dict[Variant, list[Tolerance]]
    """For each admitted kind of draw, the unchanged one first."""
    shapes: list[Shape]
    """Those on which both sides are timed."""
    continuous: set[int]
    finite: bool
    input_bytes: int
    written_bytes: int
    output_bytes: tuple[int, ...]
    workspace_bytes: int
    bytes_moved: int
    draw_s: float
    answer_s: float
    float64_calibrated: bool
    work: tuple[Work, ...] = ()
    """What a call can't do without, for each shape."""
    answer_bytes: int = 0
    """The most memory that one answer was seen to hold."""


def admit(reference: Reference, fatal: tuple[str, ...], trying: Callable[[str | None], None]) -> AdmissionResult:
    """Starts afresh whenever it finds that the reference writes to one more input."""
    while True:
        try:
            return _Admission(reference, fatal, trying).run()
        except UnknownWrite as write:
            trying(None)
            reference.traits.written += sorted(write.positions)


class _Admission:
    def __init__(self, reference: Reference, fatal: tuple[str, ...], trying: Callable[[str | None], None]) -> None:
        self.reference, self.variants = reference, Variants(reference, self._draw, fatal, trying)
        self.plain, self.fatal, self.trying = self.variants.plain, fatal, trying
        self.input_sizes: set[int] = set()
        self.written_sizes: set[int] = set()
        self.output_sizes: set[tuple[int, ...]] = set()
        self.answer_bytes = 0
        self.signatures: set[Signature] = set()
        self.float64_works = True

    def run(self) -> AdmissionResult:
        if not self.plain:
            raise UnfitTask("get_inputs() gives no tensor")
        draw_s = self._measure_draws()
        answer_s, workspace_bytes = self._first_answers()
        if self.reference.device == "cuda":
            prevent_fragmentation(workspace_bytes)
        self._observe()
        tolerances = {self.plain: self._calibrate_plain()}
        if recorded := self.reference.recorded:
            draw = partial(self._draw, self.plain)
            refuse_remembered_work(self.reference, recorded, draw, self.changing, tolerances[self.plain])
        for variant in self.variants.candidates(self.finite, tolerances[self.plain]):
            with self.variants.unusual(variant):
                tolerances[variant] = self._calibrate(variant)
        for variant in tolerances:
            if self.trivial.refusal():
                self._look_again(variant, tolerances[variant])
        if reason := self.trivial.refusal():
            raise UnfitTask(reason)
        shapes = self._timed_shapes()
        return AdmissionResult(
            tolerances=tolerances,
            shapes=shapes,
            continuous=self.variants.continuous,
            finite=self.finite,
            input_bytes=(input_bytes := _capacity(self.input_sizes)),
            written_bytes=min(input_bytes, _capacity(self.written_sizes)) if self.reference.traits.written else 0,
            output_bytes=tuple(_capacity(set(sizes)) for sizes in zip(*self.output_sizes, strict=True)),
            workspace_bytes=workspace_bytes,
            bytes_moved=self.bytes_moved,
            draw_s=draw_s,
            answer_s=answer_s,
            float64_calibrated=self.float64_works,
            work=self._count_work(shapes, tolerances),
            answer_bytes=self.answer_bytes,
        )

    def _count_work(self, shapes: list[Shape], tolerances: dict[Variant, list[Tolerance]]) -> tuple[Work, ...]:
        """If this ends the judge, the next one does without."""
        if COUNTING in self.fatal:
            return ()
        self.trying(COUNTING)
        work = count_work(self.reference, lambda *kind: self._draw(*kind).arguments, self.changing, shapes, tolerances)
        synchronize(self.reference.device)
        self.trying(None)
        return work

    def _draw(self, variant: Variant, shape: Shape = ANY_SHAPE) -> Draw:
        arguments = draw_shape(self.reference.sampler, shape)
        self.input_sizes.add(size := draws.packed_bytes(arguments))
        self.signatures.add(signature_of(arguments))
        return draws.pack(arguments, variant, torch.zeros(size, dtype=torch.uint8, device=self.reference.device))

    def _answer(self, draw: Draw) -> Output:
        answer = self.reference.answer(draw.arguments)
        if answer.structure != self.structure:
            raise UnfitTask(f"its reference returns {self.structure} on one draw and {answer.structure} on another")
        self.output_sizes.add(tuple(round_up(leaf.nbytes) for leaf in answer.returned.values()))
        self.answer_bytes = max(self.answer_bytes, answer.held_bytes(draw.memory))
        self.written_sizes.add(draws.packed_bytes(draw.arguments, self.reference.traits.written))
        if draw.variant == self.plain:
            soundness.refuse_nan(self.reference, draw, answer)
        return answer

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
        draw, fresh = self._draw(self.plain), None
        _refuse_hidden_tensors(draw)
        with suppress(TypeError, RuntimeError):  # then state is still noticed, only not named
            fresh = copy.deepcopy(reference.model)
        reference.find_writes(draw.arguments)
        once = changed_state(state_of(fresh), reference.model) if fresh else {}
        starts = _starts_of(draw)
        del draw
        draw, held, rng_state = self._draw(self.plain), 0, soundness.random_state(reference)
        changed = {at for at, pair in enumerate(zip(starts, _starts_of(draw), strict=True)) if not same_bytes(*pair)}
        if recorded := reference.recorded:
            # Two draws can't show this: they may be of one recorded call or of two, and may start with zeros.
            changed = (changed | recorded.varied) - recorded.replayed
        self.changing = sorted(changed)
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
            held = torch.cuda.memory_allocated()
        first, answer_s = self._timed(lambda: reference.answer(draw.arguments))
        workspace_bytes = torch.cuda.max_memory_allocated() - held if on_gpu else 0
        if rng_state != soundness.random_state(reference):
            soundness.refuse_randomness(reference, draw, first)
        if fresh:
            soundness.refuse_state(reference, fresh, once, changed_state(state_of(fresh), reference.model), draw)
        if reference.weights.constants and not is_all_finite(first):
            soundness.keep_finite_with_its_weights(reference, draw)
            first = reference.answer(draw.arguments)
        soundness.refuse_deliberate_dropout(reference, draw)
        self.structure, self.finite = first.structure, is_all_finite(first)
        moved = [*tensors_in(draw.arguments), *reference.weights.tensors().values(), *first.returned.values()]
        written = [each for each in first.results if each.before is not None and each.name not in first.returned]
        writes = [changed_count(each.values, each.before) * each.dtype.itemsize for each in written]
        self.bytes_moved = sum(tensor.nbytes for tensor in moved) + sum(writes)
        return answer_s, workspace_bytes

    def _observe(self) -> None:
        """One call with its operators watched. A reference that can't be run so is taken to leave no choice open."""
        draw, choices, computed = self._draw(self.plain), OtherChoices(), set()
        inputs = tensors_in(draw.arguments)
        dataflow = Dataflow([inputs[at] for at in self.changing])
        try:
            with dataflow:
                answer = self.reference.answer(draw.arguments, choices)
        except (UnknownWrite, torch.OutOfMemoryError):
            raise
        except Exception:
            answer, choices.met = self._answer(draw), {}
        for number, result in enumerate(answer.results):
            # A flag or a count may well be the same on every draw.
            if result.before is None and result.values.is_floating_point() and result.values.numel() > 1:
                computed |= {number} if dataflow.reaches(result.values) else set()
        self.choices, self.trivial = list(choices.met), TrivialAnswers(answer, computed)
        self.reference.traits.has_choices = bool(self.choices)

    def _calibrate_plain(self) -> list[Tolerance]:
        try:
            return self._calibrate(self.plain)
        except Unstable:
            # Its roundings may be the point, as where a float is split into two halves.
            self.reference.traits.widens_casts = False
            return self._calibrate(self.plain)

    def _calibrate(self, variant: Variant) -> list[Tolerance]:
        calibrations: list[Calibration] = []
        previous: Output | None = None
        for count in range(1, MAX_DRAWS + 1):
            answer = self._answer(draw := self._draw(variant))
            calibrations = calibrations or [Calibration(result, self.reference.tf32) for result in answer.results]
            small = _smallest(answer) * count < POOLED_ELEMENTS
            self._add(calibrations, answer, draw, with_exact=small or count == 1)
            if count >= MIN_DRAWS and not small:
                break
            previous = answer if self.trivial.open else None
            del draw, answer
        else:
            answer = self._answer(draw := self._draw(variant))
        try:
            tolerances = [calibration.tolerance() for calibration in calibrations]
        except Unstable:
            # A free sign looks like the work of rounding, and is the better thing to be told.
            self._refuse_common_ties(variant, [calibration.least() for calibration in calibrations])
            raise
        self._refuse_common_ties(variant, tolerances)
        self.trivial.open = self.trivial.passing(draw, answer, previous, tolerances)
        del previous
        if variant == self.plain:
            again = [result.values for result in self._answer(draw).results]
            if not all(map(matches, again, [result.values for result in answer.results], tolerances)):
                raise UnfitTask("its reference disagrees with itself: it keeps state between calls, or is random")
        return tolerances

    def _add(self, calibrations: list[Calibration], answer: Output, draw: Draw, with_exact: bool) -> None:
        exact, traits = None, self.reference.traits
        if with_exact and self.float64_works:
            exact = self.reference.exact_answer(draw.arguments)
            if not exact and traits.widens_casts and draw.variant == self.plain:
                traits.widens_casts = False
                exact = self.reference.exact_answer(draw.arguments)
            self.float64_works = exact is not None
        for at, (calibration, result) in enumerate(zip(calibrations, answer.results, strict=True)):
            calibration.add(result, exact.results[at].values if exact else None)

    def _refuse_common_ties(self, variant: Variant, tolerances: list[Tolerance]) -> None:
        ties = soundness.Ties(self.choices, hasattr(self.reference.model, NORMAL_FORM))
        for count in range(1, MAX_DRAWS + 1) if self.choices else ():
            answer = self._answer(draw := self._draw(variant))
            ties.add(answer, self.reference.answer(draw.arguments, OtherChoices()), tolerances)
            if count >= MIN_DRAWS and _smallest(answer) * count >= TIE_ELEMENTS:
                break
            del draw, answer
        ties.refuse_if_common()

    def _look_again(self, variant: Variant, tolerances: list[Tolerance]) -> None:
        passes, previous = [], self._answer(self._draw(variant))
        for _ in range(SECOND_LOOK_DRAWS):
            answer = self._answer(draw := self._draw(variant))
            passes.append(self.trivial.passing(draw, answer, previous, tolerances))
            previous = answer
            del draw, answer
        self.trivial.keep_most_common(passes)

    def _timed_shapes(self) -> list[Shape]:
        if len(self.signatures) == 1:
            # Recorded lengths or routes set the work, and the easiest call must not stand for all of them.
            recorded = self.reference.recorded
            return [
                Shape(share=1.0, uneven=True) if recorded and recorded.replayed and recorded.calls > 1 else ANY_SHAPE
            ]
        shapes, sizes = choose_shapes(self.reference.sampler)
        self.input_sizes |= sizes
        for shape in shapes if len(shapes) > 1 else ():
            self._answer(self._draw(self.plain, shape))  # so that there is room for its outputs
        return shapes


def _refuse_hidden_tensors(draw: Draw) -> None:
    try:
        _ = draw.pickled_places
    except HiddenTensor:
        raise UnfitTask(
            "get_inputs() gives a tensor inside an object that we can't look into. Nest tensors in lists, tuples, "
            "dicts or plain objects of the task's own classes"
        ) from None


def _starts_of(draw: Draw) -> list[torch.Tensor]:
    """Enough of each input to tell whether it changes from draw to draw."""
    return [each[(slice(CORNER),) * each.dim()].clone() for each in tensors_in(draw.arguments)]


def _smallest(answer: Output) -> int:
    return min(changed_count(each.values, each.before) or each.values.numel() for each in answer.results)


def _capacity(sizes: set[int]) -> int:
    return max(ALIGNMENT, max(sizes) * (HEADROOM_FOR_VARYING_SIZES if len(sizes) > 1 else 1))
