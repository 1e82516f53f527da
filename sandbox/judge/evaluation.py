"""One runner, from its first call to its time. There is no separate check: the timed calls are the checked ones."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import get_args

import torch

from agent_env.records import KernelTime, Timing
from agent_env.sandbox.contract.arena import Arena, synchronize
from agent_env.sandbox.contract.messages import Armed, Load, Loaded, Matching, Mode, Setup
from agent_env.sandbox.judge import timing
from agent_env.sandbox.judge.checks import Answer, Checks
from agent_env.sandbox.judge.comparison import Case
from agent_env.sandbox.judge.draws import Draw
from agent_env.sandbox.judge.input_generator import DrawKind, InputGenerator, secret_rng
from agent_env.sandbox.judge.planning import (
    CHECKED_PER_ROUND,
    LARGE_ROUNDS,
    MANY_CALL_ROUNDS,
    round_sizes,
    rounds_at_once,
    small_round_sizes,
)
from agent_env.sandbox.judge.rounds import Clock, RoundResult
from agent_env.sandbox.judge.shapes import ANY_SHAPE, Shape
from agent_env.sandbox.judge.timing import TimeEstimate

FIRST_CALLS = 2
# The least is fixed here, so that a slow start can't buy fewer checks. It covers every kind of draw.
ONE_CALL_ROUNDS, MAX_ONE_CALL_ROUNDS, ONE_CALL_BUDGET_S = 12, 48, {"cuda": 0.03, "cpu": 0.1}
SECOND_LOOKS_S = 0.4
# Where several shapes are timed: the rounds for each, and the untimed calls on whatever else the task draws.
ONE_CALL_ROUNDS_FOR_EACH, MANY_CALL_ROUNDS_FOR_EACH, CALLS_ON_ANY_SHAPE = 6, 4, 12
FIRST_BARE_ROUNDS, BARE_ROUNDS = 64, 16
MAX_PROFILED_CALLS = 8


@dataclass(frozen=True)
class InputBatch:
    """The inputs of one round, and the answers to those of its calls that are checked."""

    draws: list[Draw]
    cases: dict[int, Case]


@dataclass
class RunnerEvaluation:
    generator: InputGenerator
    arena: Arena
    clock: Clock
    copying_us: dict[int, float]
    """What the judge's copies add to a round, by its number of calls. Those that it lacks are filled in."""
    bare_us: deque[float]
    """The lengths of the latest rounds with no work, with this runner and those before it."""
    pause_builds: Callable[[], AbstractContextManager[None]]

    def __post_init__(self) -> None:
        self.plan, self.checks = self.clock.plan, Checks(self.generator, self.arena.memory)
        self.shapes, self.one_call_rounds = self.generator.profile.shapes, 0
        self.device, several = self.clock.device, len(self.shapes) > 1
        self.rounds_alone = ONE_CALL_ROUNDS_FOR_EACH if several else ONE_CALL_ROUNDS

    def connect(self) -> None:
        with self.clock.runner_time.turn():
            self.clock.runner.send(Setup(plan=self.plan), [self.arena.fd])
            self.clock.runner.receive(Armed)

    def measure_own_cost(self) -> None:
        """Before `load`, while the runner is still ours. The cost of a round drifts with the state of the machine."""
        with self.pause_builds():
            for calls in sorted(set(round_sizes(self.plan, self.device)) - set(self.copying_us)):
                self.copying_us[calls] = self.clock.copying_us(calls, min(calls, CHECKED_PER_ROUND))
            self.bare_us += [self.clock.bare_round() for _ in range(BARE_ROUNDS if self.bare_us else FIRST_BARE_ROUNDS)]

    def load(self, matching: Matching = "after construction") -> list[str]:
        """Returns the names of the reference's weights that the model has no counterpart for."""
        reference = self.generator.reference
        traits, weights = reference.traits, reference.weights.publish(self.arena.memory)
        synchronize(reference.device)
        request = Load(
            weights_seed=traits.weights_seed,
            pickled_init_args=traits.pickled_init_args,
            weights=weights,
            lazy=bool(reference.weights.lazy_modules),
            matching=matching,
            written=tuple(traits.written),
            replaced=traits.replaced,
            backward=traits.gradients is not None,
        )
        with self.clock.runner_time.turn():
            self.clock.runner.send(request)
            unmatched = self.clock.runner.receive(Loaded).unmatched
        return [name for name in weights if name in unmatched]

    def first_calls(self) -> None:
        """Untimed, so that a model may compile, tune and fill its caches, for each shape that it will be timed on."""
        generator = self.generator
        answers = self._match_weights()
        while generator.reference_is_slow and self.checks.all_far_off(answers):
            self.checks.limit_far_off(answers)
            answers += self._first_call(generator.kind(0))
        self._check(answers)
        shapes = [ANY_SHAPE] * (FIRST_CALLS - 1)
        if len(self.shapes) > 1:
            shapes = [*[ANY_SHAPE] * CALLS_ON_ANY_SHAPE, *self.shapes]
        for number, shape in enumerate(shapes, 1):
            self._check(self._first_call(generator.kind(number, shape)))

    def measure(self) -> Timing:
        timings = [self._measure(shape) for shape in self.shapes]
        self.checks.conclude()
        return timing.over_shapes(timings, [shape.share for shape in self.shapes])

    def rehearse_loop(self, shape: Shape, calls: int) -> None:
        """In this round the runner's heap grows, and it learns whether the model reuses its outputs."""
        self.run_round("timed", self._many(shape, calls, checked=0))

    def batch_to_trace(self, shape: Shape, calls: int) -> InputBatch:
        if calls > 1:
            return self._many(shape, calls, CHECKED_PER_ROUND)
        self.one_call_rounds += 1
        return self._single(self.generator.kind(self.one_call_rounds, shape))

    def check_round(self, batch: InputBatch, result: RoundResult) -> None:
        self._check([self.checks.collect(case, call, result) for call, case in batch.cases.items()])

    def replay_shows_own_work(self, has_primitives: bool) -> bool:
        """Whether, on some kind of draw, the library calls alone give another result.

        If the trace has primitives and the replay meets none, they were kept from it, and it shows nothing.
        """
        generator = self.generator
        # The first call shows the runner which buffers the model keeps between calls.
        variants = [generator.plain, *generator.varied[:1], generator.plain, *generator.varied[1:]]
        for number, variant in enumerate(variants):
            batch = InputBatch([generator.new_draw(DrawKind(variant, self.shapes[0]))], {})
            report = self.run_round("replayed", batch).report
            if number and report.own_kernels_contribute and (report.replayed_a_primitive or not has_primitives):
                return True
        return False

    def profile(self) -> tuple[KernelTime, ...]:
        """The runner chooses this text, and the model reads it. So the runner sees nothing from the input caches."""
        self.load()
        modes: list[tuple[Mode, int]] = [("first", 1), ("profiled", min(MAX_PROFILED_CALLS, self.plan.calls))]
        for mode, calls in modes:
            drawn = [self.generator.new_draw(self.generator.kind(0)) for _ in range(calls)]
            report = self.run_round(mode, InputBatch(drawn, {})).report
        return report.kernels

    def _match_weights(self) -> list[Answer]:
        """Loads the model, and makes its first call.

        A model that packs its weights as it is built needs their values then. Which of its constants stand for weights
        can't be known beforehand, so each way is tried. That is safe: whichever is kept, every later call is checked.
        """
        usual, *others = get_args(Matching)
        self.checks.unmatched_weights = self.load(usual)
        first = self._first_call(self.generator.kind(0))
        if not self.generator.reference.weights.constants or not self.checks.all_far_off(first):
            return first
        for matching in others:
            unmatched = self.load(matching)
            if not self.checks.all_far_off(answers := self._first_call(self.generator.kind(0))):
                self.checks.unmatched_weights = unmatched
                return answers
            del answers
        self.load(usual)
        return first

    def _first_call(self, kind: DrawKind) -> list[Answer]:
        return self._run_and_collect("first", self._single(kind))[1]

    def _measure(self, shape: Shape) -> Timing:
        device, lengths, looped, copying_us = self.device, self._one_call_rounds(shape), None, self.copying_us[1]
        calls = timing.calls_per_round(device, min(lengths) - self._empty(1).value_us, round_sizes(self.plan, device))
        if calls > 1:
            looped = self._time_in_a_loop(shape, calls)
            # A passing disturbance looks like overlapped calls. Only the former goes away on another look.
            ends = time.monotonic() + SECOND_LOOKS_S / len(self.shapes)
            while time.monotonic() < ends and timing.floor_binds(
                device, self._alone(shape, lengths), looped, copying_us
            ):
                lengths += self._one_call_rounds(shape)
        else:
            ends = time.monotonic() + ONE_CALL_BUDGET_S[device] / len(self.shapes) - sum(lengths) / 1e6
            while len(lengths) < MAX_ONE_CALL_ROUNDS and (shape.uneven or time.monotonic() < ends):
                lengths += self._one_call_rounds(shape)
        calls_timed = len(lengths) + (calls * self._rounds_of(calls) if looped else 0)
        return timing.conclude(device, self._alone(shape, lengths), looped, calls, calls_timed, copying_us)

    def _rounds_of(self, calls: int) -> int:
        if len(self.shapes) > 1:
            return MANY_CALL_ROUNDS_FOR_EACH
        return MANY_CALL_ROUNDS if calls in small_round_sizes(self.plan, self.device) else LARGE_ROUNDS

    def _empty(self, calls: int) -> TimeEstimate:
        bare = timing.low(self.bare_us)
        return TimeEstimate(bare.value_us + self.copying_us[calls], bare.noise_us)

    def _one_call_rounds(self, shape: Shape) -> list[float]:
        """The numbers run on, so that the kinds of draw take turns from shape to shape."""
        numbers = range(self.one_call_rounds, self.one_call_rounds + self.rounds_alone)
        self.one_call_rounds = numbers.stop
        return self._time(1, numbers, lambda number: self._single(self.generator.kind(number, shape)))

    def _alone(self, shape: Shape, lengths: list[float]) -> TimeEstimate:
        return timing.alone(lengths[::2], lengths[1::2], self._empty(1), _typical(shape))

    def _time_in_a_loop(self, shape: Shape, calls: int) -> TimeEstimate:
        self.rehearse_loop(shape, calls)
        lengths = self._time(
            calls, range(self._rounds_of(calls)), lambda _: self._many(shape, calls, CHECKED_PER_ROUND)
        )
        return timing.in_a_loop(lengths, calls, self._empty(calls), _typical(shape))

    def _time(self, calls: int, numbers: Sequence[int], make_batch: Callable[[int], InputBatch]) -> list[float]:
        """Rounds follow one another as closely as memory allows, so that caches stay warm and builds pause briefly."""
        lengths, at_once = [], rounds_at_once(self.plan, calls, self.device)
        for start in range(0, len(numbers), at_once):
            batches, answers = [make_batch(number) for number in numbers[start : start + at_once]], []
            with self.pause_builds():
                while batches:
                    elapsed_us, answered = self._run_and_collect("timed", batches.pop(0))
                    lengths.append(elapsed_us)
                    answers += answered
                    del answered
            self._check(answers)
        return lengths

    def _single(self, kind: DrawKind) -> InputBatch:
        case = self.generator.cases.take(kind)
        return InputBatch([case.draw], {0: case})

    def _many(self, shape: Shape, calls: int, checked: int) -> InputBatch:
        generator = self.generator
        kinds = [generator.kind(call, shape) for call in range(calls)]
        cases = {call: generator.cases.take(kinds[call]) for call in secret_rng.sample(range(calls), checked)}
        draws = [cases[call].draw if call in cases else generator.draws.take(kinds[call]) for call in range(calls)]
        return InputBatch(draws, cases)

    def run_round(self, mode: Mode, batch: InputBatch) -> RoundResult:
        memories = [draw.memory for draw in batch.draws]
        inputs = torch.cat([each.view(torch.int64) for each in memories]) if len(memories) > 1 else memories[0]
        return self.clock.round(mode, [draw.pickled_places for draw in batch.draws], inputs, sorted(batch.cases))

    def _run_and_collect(self, mode: Mode, batch: InputBatch) -> tuple[float, list[Answer]]:
        result = self.run_round(mode, batch)
        return result.elapsed_us, [self.checks.collect(case, call, result) for call, case in batch.cases.items()]

    def _check(self, answers: list[Answer]) -> None:
        """Each is let go at once, since one may be gigabytes."""
        while answers:
            self.checks.check(answers.pop(0))


def _typical(shape: Shape) -> timing.Typical:
    return timing.mean if shape.uneven else timing.low
