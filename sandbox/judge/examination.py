"""One runner, from its first call to its time. There is no separate check: the timed calls are the checked ones."""

import time
from dataclasses import dataclass, field
from typing import Literal

import torch

from agent_env.records import Accuracy, Timing
from agent_env.sandbox.contract.arena import Arena, dtype_name, place_at, round_up, synchronize, tensor_at
from agent_env.sandbox.contract.channel import PeerGarbled, PeerGone, PeerLate
from agent_env.sandbox.contract.messages import ArenaPlan, Armed, OutputLayout, Setup, TensorPlace
from agent_env.sandbox.contract.trees import is_dense, map_leaves
from agent_env.sandbox.judge import timing
from agent_env.sandbox.judge.admission import same_bytes
from agent_env.sandbox.judge.comparison import Case, compare
from agent_env.sandbox.judge.draws import Variant, describe_variant
from agent_env.sandbox.judge.planning import CALLS_PER_ROUND
from agent_env.sandbox.judge.rounds import Clock, Mode, Outcome
from agent_env.sandbox.judge.supply import Supply, secret
from agent_env.sandbox.judge.timing import Estimate

FIRST_CALLS = 2
# The least is fixed here, so that a slow start can't buy fewer checks. It covers every kind of draw.
MIN_ONE_CALL_ROUNDS, MIN_SHORT_ONE_CALL_ROUNDS, MAX_ONE_CALL_ROUNDS, ONE_CALL_BUDGET_S = 10, 20, 48, 0.2
MANY_CALL_ROUNDS, CHECKED_PER_ROUND = 6, 2
SECOND_LOOKS_S = 0.6
MIN_EMPTY_ROUNDS, MAX_EMPTY_ROUNDS, EMPTY_BUDGET_S = 8, 60, 0.05
MIN_SET_ASIDE_CAP, SET_ASIDE_SHARE = 2, 0.1
NO_KERNEL = (
    "The submission's own kernels don't contribute to the result: library calls and plain copies alone "
    "reproduce it. Compute it, or part of it, in a kernel written with load_inline or Triton."
)


class Failed(Exception):
    def __init__(self, outcome: Literal["incorrect", "runtime_error", "rejected"], cause: str) -> None:
        self.outcome, self.cause = outcome, cause


@dataclass
class Examination:
    supply: Supply
    plan: ArenaPlan
    arena: Arena
    clock: Clock
    empty: dict[int, Estimate]
    """The judge's own cost of a round, by its number of calls."""
    timed: int = field(default=0, init=False)
    checked: int = field(default=0, init=False)
    set_aside: int = field(default=0, init=False)
    worst: float = field(default=0.0, init=False)

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(
            calls_checked=self.checked,
            calls_set_aside=self.set_aside,
            error_over_tolerance=min(self.worst, 1e30),
            float64_calibrated=self.supply.profile.float64_calibrated,
        )

    def start(self) -> None:
        reference, offset, places = self.supply.reference, 0, {}
        for name, parameter in reference.model.named_parameters():
            places[name] = place_at(offset, parameter)
            tensor_at(self.arena.memory, places[name]).copy_(parameter)
            offset += round_up(parameter.nbytes)
        synchronize(reference.device)
        setup = Setup(
            plan=self.plan,
            weights_seed=reference.weights_seed,
            pickled_init_args=reference.pickled_init_args,
            parameters=places,
        )
        with self.clock.runners_turn():
            self.clock.runner.send(setup, [self.arena.fd])
            self.clock.runner.receive(Armed)

    def first_calls(self) -> None:
        """Untimed, so that a model may compile, tune and fill its caches."""
        for number in range(FIRST_CALLS):
            self._one_call("first", self.supply.variant(number))

    def measure_empty_rounds(self) -> None:
        """Only ever with a trusted runner."""
        memory = self.arena.memory
        inputs = memory.new_zeros(self.plan.calls * self.plan.input_bytes)
        for calls in self._round_sizes():
            chosen, lengths = range(min(calls, CHECKED_PER_ROUND)), list[float]()
            ends = time.monotonic() + EMPTY_BUDGET_S
            while len(lengths) < MIN_EMPTY_ROUNDS or (len(lengths) < MAX_EMPTY_ROUNDS and time.monotonic() < ends):
                published = inputs[: calls * self.plan.input_bytes]
                lengths.append(self.clock.round("empty", [()] * calls, published, chosen).elapsed_us)
            self.empty[calls] = timing.low(lengths)

    def measure(self) -> Timing:
        device, one_call = self.supply.reference.device, self._time_alone()
        calls, looped = timing.calls_per_round(one_call, self._round_sizes()), None
        if calls > 1:
            looped = self._time_in_a_loop(calls)
            # A passing disturbance looks like overlapped calls. Only the former goes away on another look.
            ends = time.monotonic() + SECOND_LOOKS_S
            while timing.floor_binds(device, one_call, looped) and time.monotonic() < ends:
                one_call = min(one_call, self._time_alone(), key=lambda estimate: estimate.value_us)
        if self.set_aside > max(MIN_SET_ASIDE_CAP, SET_ASIDE_SHARE * self.checked):
            cause = f"{self.set_aside} of {self.checked} calls differ widely, which is more than near-ties explain."
            raise Failed("incorrect", cause)
        return timing.conclude(device, one_call, looped, calls, self.timed)

    def library_us(self) -> float | None:
        """Raises `Failed` unless the submission's own kernels contribute on some kind of draw.

        Only the runner can see this, so it can lower a reward and never raise one. It comes last because replaying
        can trip a device-side assertion, and an honest kernel must not pay for that.
        """
        supply = self.supply
        memory = self.arena.memory.new_zeros(self.plan.input_bytes)
        # The first call shows the runner which buffers the model keeps between calls.
        for number, variant in enumerate([supply.plain, *supply.varied[:1], supply.plain, *supply.varied[1:]]):
            try:
                draw = supply.draw(variant, memory)
                report = self.clock.round("traced", [draw.places], memory, ()).report
            except (PeerGone, PeerLate):
                return None
            if number and report.own_kernels_contribute:
                return report.library_us
        raise Failed("rejected", NO_KERNEL)

    def _time_alone(self) -> Estimate:
        lengths: dict[bool, list[float]] = {True: [], False: []}
        started, rounds, least = time.monotonic(), 0, MIN_ONE_CALL_ROUNDS
        while rounds < least or (rounds < MAX_ONE_CALL_ROUNDS and time.monotonic() - started < ONE_CALL_BUDGET_S):
            variant = self.supply.variant(rounds)
            lengths[variant == self.supply.plain].append(self._one_call("timed", variant).elapsed_us)
            rounds += 1
            if rounds == MIN_ONE_CALL_ROUNDS and min(lengths[True]) - self.empty[1].value_us < timing.PRECISE_ALONE_US:
                least = MIN_SHORT_ONE_CALL_ROUNDS
        self.timed += rounds
        return timing.alone(lengths[True], lengths[False], self.empty[1])

    def _time_in_a_loop(self, calls: int) -> Estimate:
        inputs = self.arena.memory.new_zeros(calls * self.plan.input_bytes)
        # In this round the runner's heap grows, and it learns whether the model reuses its outputs.
        self._many_calls(inputs, checked=0)
        lengths = [self._many_calls(inputs, CHECKED_PER_ROUND) for _ in range(MANY_CALL_ROUNDS)]
        self.timed += calls * MANY_CALL_ROUNDS
        return timing.in_a_loop(lengths, calls, self.empty[calls])

    def _round_sizes(self) -> list[int]:
        return [calls for calls in CALLS_PER_ROUND if calls <= self.plan.calls]

    def _one_call(self, mode: Mode, variant: Variant) -> Outcome:
        case = self.supply.case(variant)
        outcome = self.clock.round(mode, [case.draw.places], case.draw.memory, [0])
        self._check(case, 0, outcome)
        return Outcome(outcome.elapsed_us, outcome.report, {})

    def _many_calls(self, inputs: torch.Tensor, checked: int) -> float:
        slots = inputs.split(self.plan.input_bytes)
        chosen = secret.sample(range(len(slots)), checked)
        cases, places = {}, []
        for call, slot in enumerate(slots):
            if call in chosen:
                cases[call] = self.supply.case(self.supply.variant(call))
                places.append(cases[call].draw.places)
                slot.copy_(cases[call].draw.memory)
            else:
                # A checked call's padding is zero. Leftovers here would tell the two apart.
                places.append(self.supply.draw(self.supply.variant(call), slot.zero_()).places)
        outcome = self.clock.round("timed", places, inputs, sorted(chosen))
        for call, case in cases.items():
            self._check(case, call, outcome)
        return outcome.elapsed_us

    def _check(self, case: Case, call: int, outcome: Outcome) -> None:
        report, supply = outcome.report, self.supply
        try:
            layout = report.layouts[report.layout_of_call[call]]
        except IndexError:
            raise PeerGarbled from None
        if not (difference := _layout_difference(layout, case)):
            if (snapshot := outcome.snapshots[call]) is None:
                raise PeerGarbled
            parts = zip(snapshot, layout.shapes, layout.strides, layout.dtypes, strict=True)
            got = [tensor_at(memory, TensorPlace(offset=0, shape=a, stride=b, dtype=c)) for memory, a, b, c in parts]
            comparison = compare(case, got, supply.reference, supply.profile.continuous)
            self.worst, self.set_aside = max(self.worst, comparison.worst), self.set_aside + comparison.set_aside
            difference = comparison.difference or self._changed_input(case, call)
        self.checked += 1
        if difference and report.launch_error:
            raise Failed("runtime_error", f"A kernel launch failed: {report.launch_error}")
        if difference:
            earlier = f" The {self.checked - 1} checked before it were right." * (self.checked > 1)
            raise Failed(
                "incorrect", f"{difference}\nThis call's inputs: {describe_variant(case.draw.variant)}.{earlier}"
            )

    def _changed_input(self, case: Case, call: int) -> str | None:
        places: list[TensorPlace] = []
        map_leaves(case.draw.places, TensorPlace, places.append)
        for position, place in enumerate(places):
            published = tensor_at(self.arena.memory, place, base=call * self.plan.input_bytes)
            if position not in self.supply.reference.mutated and not same_bytes(
                published, tensor_at(case.draw.memory, place)
            ):
                return f"Input tensor {position + 1} was overwritten. The reference leaves it as it is."
        return None


def _layout_difference(layout: OutputLayout, case: Case) -> str | None:
    expected = case.expected
    if layout.structure != expected.structure:
        return f"forward returned {layout.structure[:200]}, where the reference returns {expected.structure}."
    if {len(layout.shapes), len(layout.strides), len(layout.dtypes)} != {len(expected.leaves)}:
        raise PeerGarbled
    for number, leaf in enumerate(expected.leaves):
        name = f"Output {number + 1}" if len(expected.leaves) > 1 else "The output"
        shape, dtype = layout.shapes[number], layout.dtypes[number]
        if shape != tuple(leaf.shape):
            return f"{name} has shape {str(list(shape))[:200]}, expected {list(leaf.shape)}."
        if dtype != dtype_name(leaf.dtype):
            return f"{name} has dtype {dtype[:40]}, expected {dtype_name(leaf.dtype)}."
        if not is_dense(shape, layout.strides[number]):
            raise PeerGarbled
    return None
