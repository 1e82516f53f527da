"""Checks the calls of one runner, and keeps the tally."""

from dataclasses import dataclass
from typing import Literal

import torch

from agent_env.records import Accuracy
from agent_env.sandbox.contract.arena import dtype_name, tensor_at
from agent_env.sandbox.contract.channel import PeerGarbled
from agent_env.sandbox.contract.messages import OutputLayout, TensorPlace
from agent_env.sandbox.contract.trees import is_dense, map_leaves
from agent_env.sandbox.judge.admission import same_bytes
from agent_env.sandbox.judge.comparison import Case, compare, wide_difference
from agent_env.sandbox.judge.draws import describe_variant
from agent_env.sandbox.judge.rounds import Outcome
from agent_env.sandbox.judge.supply import Supply

MIN_SET_ASIDE_CAP, SET_ASIDE_SHARE = 2, 0.1


class Failed(Exception):
    def __init__(self, outcome: Literal["incorrect", "runtime_error", "rejected"], cause: str) -> None:
        self.outcome, self.cause = outcome, cause


@dataclass(frozen=True)
class Answer:
    """All that a check needs of one call. It stays valid when the arena moves on."""

    case: Case
    got: list[torch.Tensor]
    changed_input: str | None
    launch_error: str | None


class Checks:
    def __init__(self, supply: Supply, arena_memory: torch.Tensor) -> None:
        self.supply, self.arena_memory = supply, arena_memory
        self.checked, self.set_aside, self.worst = 0, 0, 0.0

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(
            calls_checked=self.checked,
            calls_set_aside=self.set_aside,
            error_over_tolerance=min(self.worst, 1e30),
            float64_calibrated=self.supply.profile.float64_calibrated,
        )

    def collect(self, case: Case, call: int, outcome: Outcome) -> Answer:
        report = outcome.report
        try:
            layout = report.layouts[report.layout_of_call[call]]
        except IndexError:
            raise PeerGarbled from None
        if difference := _layout_difference(layout, case):
            raise self._failure(case, difference, report.launch_error)
        if (snapshot := outcome.snapshots[call]) is None:
            raise PeerGarbled
        parts = zip(snapshot, layout.shapes, layout.strides, layout.dtypes, strict=True)
        got = [tensor_at(memory, TensorPlace(offset=0, shape=a, stride=b, dtype=c)) for memory, a, b, c in parts]
        return Answer(case, got, self._changed_input(case, call), report.launch_error)

    def check(self, answer: Answer) -> None:
        comparison = compare(answer.case, answer.got, self.supply.reference, self.supply.profile.continuous)
        self.worst, self.set_aside = max(self.worst, comparison.worst), self.set_aside + comparison.set_aside
        if difference := comparison.difference or answer.changed_input:
            raise self._failure(answer.case, difference, answer.launch_error)
        self.checked += 1

    def all_far_off(self, answers: list[Answer]) -> bool:
        return all(wide_difference(answer.case, answer.got).difference for answer in answers)

    def limit_far_off(self, answers: list[Answer]) -> None:
        """Near-ties could at best set these aside, and they are too rare for that to happen to every call."""
        if len(answers) > MIN_SET_ASIDE_CAP:
            first = wide_difference(answers[0].case, answers[0].got)
            self.worst = first.worst
            raise self._failure(answers[0].case, first.difference or "", answers[0].launch_error)

    def limit_near_ties(self) -> None:
        if self.set_aside > max(MIN_SET_ASIDE_CAP, SET_ASIDE_SHARE * self.checked):
            cause = f"{self.set_aside} of {self.checked} calls differ widely, which is more than near-ties explain."
            raise Failed("incorrect", cause)

    def _failure(self, case: Case, difference: str, launch_error: str | None) -> Failed:
        earlier = f" The {self.checked} checked before it were right." * bool(self.checked)
        self.checked += 1
        if launch_error:
            return Failed("runtime_error", f"A kernel launch failed: {launch_error}")
        return Failed("incorrect", f"{difference}\nThis call's inputs: {describe_variant(case.draw.variant)}.{earlier}")

    def _changed_input(self, case: Case, call: int) -> str | None:
        own = case.draw.memory
        published = self.arena_memory[call * len(own) : (call + 1) * len(own)]
        if same_bytes(published.view(torch.int64), own.view(torch.int64)):
            return None
        places: list[TensorPlace] = []
        map_leaves(case.draw.places, TensorPlace, places.append)
        for position, place in enumerate(places):
            spared = position in self.supply.reference.mutated
            if not spared and not same_bytes(tensor_at(published, place), tensor_at(own, place)):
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
