"""One runner, from its first call to its time. There is no separate check: the timed calls are the checked ones."""

import math
import time

import torch

from agent_env.records import KernelTime, Timing
from agent_env.sandbox.contract.arena import Arena, place_at, round_up, synchronize, tensor_at
from agent_env.sandbox.contract.channel import PeerGone, PeerLate
from agent_env.sandbox.contract.messages import Armed, Load, Mode, Setup
from agent_env.sandbox.judge import timing
from agent_env.sandbox.judge.checks import Answer, Checks, Failed
from agent_env.sandbox.judge.draws import Variant
from agent_env.sandbox.judge.planning import round_sizes
from agent_env.sandbox.judge.rounds import Clock
from agent_env.sandbox.judge.supply import Supply, secret
from agent_env.sandbox.judge.timing import Estimate

FIRST_CALLS = 2
# The least is fixed here, so that a slow start can't buy fewer checks. It covers every kind of draw.
MIN_ONE_CALL_ROUNDS, MAX_ONE_CALL_ROUNDS, ONE_CALL_BUDGET_S = 12, 48, 0.15
MANY_CALL_ROUNDS, CHECKED_PER_ROUND = 8, 2
SECOND_LOOKS_S = 0.6
# Beside a longer call, what cold caches cost doesn't matter.
MAX_REHEARSED_US = 20_000
BARE_ROUNDS = 24
MIN_EMPTY_ROUNDS, MAX_EMPTY_ROUNDS, EMPTY_BUDGET_S = 8, 40, 0.04
MAX_PROFILED_CALLS = 8
NO_KERNEL = (
    "The submission's own kernels don't contribute to the result: library calls and plain copies alone "
    "reproduce it. Compute it, or part of it, in a kernel written with load_inline or Triton."
)


class Examination:
    """`copying_us` is what the judge's copies add to a round, by its number of calls. It is filled in if empty."""

    def __init__(self, supply: Supply, arena: Arena, clock: Clock, copying_us: dict[int, float]) -> None:
        self.supply, self.arena, self.clock, self.plan, self.copying_us = supply, arena, clock, clock.plan, copying_us
        self.checks = Checks(supply, arena.memory)
        self.timed = 0
        self._quickest_us = math.inf

    def connect(self) -> None:
        with self.clock.runners_turn():
            self.clock.runner.send(Setup(plan=self.plan), [self.arena.fd])
            self.clock.runner.receive(Armed)

    def measure_own_cost(self) -> None:
        """Before `load`, while the runner is still ours. The cost of a round differs from process to process."""
        self._bare = timing.low([self.clock.bare_round() for _ in range(BARE_ROUNDS)])
        for calls in () if self.copying_us else round_sizes(self.plan):
            inputs = self.arena.memory.new_zeros(calls * self.plan.input_bytes)
            chosen, full, bare = range(min(calls, CHECKED_PER_ROUND)), list[float](), list[float]()
            ends = time.monotonic() + EMPTY_BUDGET_S
            while len(full) < MIN_EMPTY_ROUNDS or (len(full) < MAX_EMPTY_ROUNDS and time.monotonic() < ends):
                full.append(self.clock.round("empty", [b""] * calls, inputs, chosen).elapsed_us)
                bare.append(self.clock.bare_round())
            self.copying_us[calls] = timing.low(full).value_us - timing.low(bare).value_us

    def load(self) -> None:
        reference, offset, places = self.supply.reference, 0, {}
        for name, parameter in reference.model.named_parameters():
            places[name] = place_at(offset, parameter)
            tensor_at(self.arena.memory, places[name]).copy_(parameter)
            offset += round_up(parameter.nbytes)
        synchronize(reference.device)
        origin = reference.origin
        order = Load(weights_seed=origin.weights_seed, pickled_init_args=origin.pickled_init_args, parameters=places)
        with self.clock.runners_turn():
            self.clock.runner.send(order)
            self.clock.runner.receive(Armed)

    def first_calls(self) -> None:
        """Untimed, so that a model may compile, tune and fill its caches."""
        answers = [self._one_call("first", self.supply.variant(0))[0]]
        while self.supply.answers_are_dear and self.checks.refuse_if_all_far_off(answers):
            answers.append(self._one_call("first", self.supply.plain)[0])
        while answers:
            self.checks.check(answers.pop(0))
        for number in range(1, FIRST_CALLS):
            self.checks.check(self._one_call("first", self.supply.variant(number))[0])

    def measure(self) -> Timing:
        device, one_call = self.supply.reference.device, self._time_alone()
        calls, looped = timing.calls_per_round(one_call, round_sizes(self.plan)), None
        if calls > 1:
            looped = self._time_in_a_loop(calls)
            # A passing disturbance looks like overlapped calls. Only the former goes away on another look.
            ends = time.monotonic() + SECOND_LOOKS_S
            while timing.floor_binds(device, one_call, looped) and time.monotonic() < ends:
                one_call = min(one_call, self._time_alone(), key=lambda estimate: estimate.value_us)
        self.checks.limit_near_ties()
        return timing.conclude(device, one_call, looped, calls, self.timed)

    def library_us(self) -> float | None:
        """Raises `Failed` unless the submission's own kernels contribute on some kind of draw.

        Only the runner can see this, so it can lower a reward and never raise one. It comes last because replaying
        can trip a device-side assertion, and an honest kernel must not pay for that.
        """
        supply = self.supply
        # The first call shows the runner which buffers the model keeps between calls.
        for number, variant in enumerate([supply.plain, *supply.varied[:1], supply.plain, *supply.varied[1:]]):
            try:
                draw = supply.new_draw(variant)
                report = self.clock.round("traced", [draw.pickled_places], draw.memory, ()).report
            except (PeerGone, PeerLate):
                return None
            if number and report.own_kernels_contribute:
                return report.library_us
            del draw
        raise Failed("rejected", NO_KERNEL)

    def profile(self) -> tuple[KernelTime, ...]:
        """The runner chooses this text, and the model reads it. So the runner sees nothing from the pools."""
        modes: list[tuple[Mode, int]] = [("first", 1), ("profiled", min(MAX_PROFILED_CALLS, self.plan.calls))]
        for mode, calls in modes:
            drawn = [self.supply.new_draw(self.supply.plain) for _ in range(calls)]
            inputs = torch.cat([draw.memory for draw in drawn]) if calls > 1 else drawn[0].memory
            report = self.clock.round(mode, [draw.pickled_places for draw in drawn], inputs, ()).report
        return report.kernels

    def _empty(self, calls: int) -> Estimate:
        return Estimate(self._bare.value_us + self.copying_us[calls], self._bare.noise_us)

    def _time_alone(self) -> Estimate:
        supply, lengths = self.supply, {True: list[float](), False: list[float]()}
        # A slow reference that ran between two rounds would leave the caches cold for the second.
        supply.cases.stock_up(map(supply.variant, range(MIN_ONE_CALL_ROUNDS)))
        ends = time.monotonic() + ONE_CALL_BUDGET_S
        for number in range(MAX_ONE_CALL_ROUNDS):
            if number >= MIN_ONE_CALL_ROUNDS and (time.monotonic() > ends or self._will_loop()):
                break
            answer, elapsed_us = self._one_call("timed", variant := supply.variant(number))
            self.checks.check(answer)
            del answer
            lengths[variant == supply.plain].append(elapsed_us)
            self.timed += 1
        return timing.alone(lengths[True], lengths[False], self._empty(1))

    def _will_loop(self) -> bool:
        return self.plan.calls > 1 and self._quickest_us < timing.PRECISE_ALONE_US

    def _time_in_a_loop(self, calls: int) -> Estimate:
        inputs = self.arena.memory.new_empty(calls * self.plan.input_bytes)
        # In this round the runner's heap grows, and it learns whether the model reuses its outputs.
        self._many_calls(inputs, checked=0)
        lengths = [self._many_calls(inputs, CHECKED_PER_ROUND) for _ in range(MANY_CALL_ROUNDS)]
        self.timed += calls * MANY_CALL_ROUNDS
        return timing.in_a_loop(lengths, calls, self._empty(calls))

    def _may_rehearse(self, mode: Mode) -> bool:
        """Inputs that a call has written to may no longer be valid."""
        return mode == "timed" and self._quickest_us < MAX_REHEARSED_US and not self.supply.reference.mutated

    def _one_call(self, mode: Mode, variant: Variant) -> tuple[Answer, float]:
        case = self.supply.cases.take(variant)
        outcome = self.clock.round(mode, [case.draw.pickled_places], case.draw.memory, [0], self._may_rehearse(mode))
        self._quickest_us = min(self._quickest_us, outcome.elapsed_us - self._empty(1).value_us)
        return self.checks.collect(case, 0, outcome), outcome.elapsed_us

    def _many_calls(self, inputs: torch.Tensor, checked: int) -> float:
        supply, slots = self.supply, inputs.split(self.plan.input_bytes)
        cases = {call: supply.cases.take(supply.variant(call)) for call in secret.sample(range(len(slots)), checked)}
        places = []
        for call, slot in enumerate(slots):
            draw = cases[call].draw if call in cases else supply.draws.take(supply.variant(call))
            places.append(draw.pickled_places)
            slot.copy_(draw.memory)
        outcome = self.clock.round("timed", places, inputs, sorted(cases), self._may_rehearse("timed"))
        for call, case in cases.items():
            self.checks.check(self.checks.collect(case, call, outcome))
        return outcome.elapsed_us
