"""Checks the calls of one runner, and counts the results."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from agent_env.records import Accuracy, Failure
from agent_env.sandbox.contract.arena import dtype_name, tensor_at
from agent_env.sandbox.contract.channel import PeerGarbled
from agent_env.sandbox.contract.messages import MAX_STRUCTURE_CHARS, OutputLayout, TensorPlace
from agent_env.sandbox.contract.models import describe_error
from agent_env.sandbox.contract.trees import TASK_MODULE, is_dense
from agent_env.sandbox.judge.bias import CallBias, bias_of, describe_bias
from agent_env.sandbox.judge.comparison import Case, compare, is_far_off, wide_differences
from agent_env.sandbox.judge.draws import describe_variant
from agent_env.sandbox.judge.input_generator import InputGenerator, secret_rng
from agent_env.sandbox.judge.overwrites import overwritten_inputs
from agent_env.sandbox.judge.reference import NORMAL_FORM
from agent_env.sandbox.judge.results import Output
from agent_env.sandbox.judge.rounds import RoundResult
from agent_env.sandbox.judge.small_rows import SmallRows
from agent_env.sandbox.judge.tensors import sample_positions

MIN_SET_ASIDE_CAP, SET_ASIDE_SHARE = 2, 0.1
# Past this, the remaining calls are not waited for.
HOPELESS_SET_ASIDE_SHARE = 0.5
# To explain the errors of small rows takes runs of the reference. Once they have been explained, few calls get that.
SURE_ROW_CHECKS, ROW_CHECK_SHARE, ROW_CHECK_S = 2, 0.2, 0.005
DESCRIBED, SHOWN_WEIGHTS = 4, 4


@dataclass(frozen=True)
class Answer:
    """All that a check needs of one call. It stays valid when the arena moves on."""

    case: Case
    got: list[torch.Tensor]
    """The values of its results."""
    overwritten: list[str]
    launch_error: str | None


class Checks:
    def __init__(self, generator: InputGenerator, arena_memory: torch.Tensor) -> None:
        self.generator, self.reference, self.arena_memory = generator, generator.reference, arena_memory
        self.checked, self.worst, self.small_row_checks = 0, 0.0, 0
        self.set_aside: list[str] = []
        self.unmatched_weights: list[str] = []
        self._biases: dict[tuple[str, bool, bool], list[tuple[CallBias, float]]] = defaultdict(list)

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(
            calls_checked=self.checked,
            calls_set_aside=len(self.set_aside),
            error_over_tolerance=min(self.worst, 1e30),
            float64_calibrated=self.generator.profile.float64_calibrated,
        )

    def collect(self, case: Case, call: int, result: RoundResult) -> Answer:
        report, draw = result.report, case.draw
        try:
            layout = report.layouts[report.layout_of_call[call]]
        except IndexError:
            raise PeerGarbled from None
        if differences := _layout_differences(layout, case.expected):
            raise self._failure(case, differences, report.launch_error)
        if (snapshot := result.snapshots[call]) is None:
            raise PeerGarbled
        returned, places = _tensors_of(layout, snapshot), draw.tensor_places()
        written = [tensor_at(snapshot[-1], places[at]) for at in self.reference.traits.written]
        published = self.arena_memory[call * len(draw.memory) : (call + 1) * len(draw.memory)]
        overwritten = overwritten_inputs(self.reference, draw, published, returned)
        return Answer(
            case, self._results(case, returned, written, report.launch_error), overwritten, report.launch_error
        )

    def check(self, answer: Answer) -> None:
        comparison = compare(answer.case, answer.got, self.reference, self.generator.profile.continuous)
        self.worst = max(self.worst, comparison.worst)
        if differences := [*comparison.differences, *answer.overwritten] or self._small_rows(answer):
            raise self._failure(answer.case, differences, answer.launch_error)
        self.checked += 1
        if comparison.set_aside:
            self.set_aside.append(comparison.set_aside)
            self._limit_set_aside(HOPELESS_SET_ASIDE_SHARE)
        else:
            self._note_biases(answer)

    def all_far_off(self, answers: list[Answer]) -> bool:
        return all(is_far_off(answer.case, answer.got) for answer in answers)

    def limit_far_off(self, answers: list[Answer]) -> None:
        """Near-ties could at best set these aside, and they are too rare for that to happen to every call."""
        if len(answers) > MIN_SET_ASIDE_CAP:
            first = wide_differences(answers[0].case, answers[0].got)
            self.worst = first.worst
            raise self._failure(answers[0].case, first.differences, answers[0].launch_error)

    def conclude(self) -> None:
        """What only shows over all calls."""
        self._limit_set_aside(SET_ASIDE_SHARE)
        biased = {name: found for (name, _, _), calls in self._biases.items() if (found := describe_bias(name, calls))}
        if biased:
            raise Failure("incorrect", self._with_weights(_listed(list(biased.values()))))

    def _results(
        self, case: Case, returned: list[torch.Tensor], written: list[torch.Tensor], launch_error: str | None
    ) -> list[torch.Tensor]:
        expected = case.expected
        by_name = dict(zip(expected.returned, returned, strict=True))
        try:
            results = self.reference.results_of(expected.template, by_name, written, case.draw.arguments)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            cause = f"The task's {NORMAL_FORM} fails on this output: {describe_error(error, TASK_MODULE)}"
            raise self._failure(case, [cause], launch_error) from None
        forms = [[(each.name, each.values.shape) for each in side] for side in (results, expected.results)]
        if forms[0] != forms[1]:
            raise self._failure(case, [f"The task's {NORMAL_FORM} has other shapes for this output."], launch_error)
        return [result.values for result in results]

    def _small_rows(self, answer: Answer) -> list[str]:
        profile = self.generator.profile
        if self.small_row_checks >= SURE_ROW_CHECKS and secret_rng.random() > ROW_CHECK_SHARE * min(
            1.0, ROW_CHECK_S / profile.answer_s
        ):
            return []
        floats = [number for number, tolerance in enumerate(answer.case.tolerances) if tolerance.relative]
        suspects = [rows for number in floats if (rows := SmallRows(answer.case, number, answer.got[number]))]
        self.small_row_checks += bool(suspects)
        return [found for rows in suspects if (found := rows.difference(self.reference, profile.continuous))]

    def _note_biases(self, answer: Answer) -> None:
        """Apart for the task's own draws, on which the reference is often far steadier than on the others."""
        case, is_plain = answer.case, answer.case.draw.variant == self.generator.plain
        for got, result, tolerance in zip(answer.got, case.expected.results, case.tolerances, strict=True):
            # Of a written input both the part that changes and the whole, since either may be far the smaller.
            befores = [None] if result.before is None else [None, result.before]
            for before in befores if tolerance.bias < tolerance.relative else ():
                picked = sample_positions(result.values, before)
                bias = bias_of(got.take(picked), result.values.take(picked), tolerance)
                self._biases[result.name, is_plain, before is None].append((bias, tolerance.bias))

    def _limit_set_aside(self, share: float) -> None:
        if len(self.set_aside) > max(MIN_SET_ASIDE_CAP, share * self.checked):
            cause = (
                f"{len(self.set_aside)} of {self.checked} calls differ widely, which is more than near-ties explain."
            )
            raise Failure("incorrect", f"{cause} In the first, {self.set_aside[0]}.")

    def _failure(self, case: Case, differences: Sequence[str], launch_error: str | None) -> Failure:
        earlier = f" The {self.checked} checked before it were right." * bool(self.checked)
        self.checked += 1
        if launch_error:
            return Failure("runtime_error", f"A kernel launch failed: {launch_error}")
        inputs = describe_variant(case.draw.variant, self.reference.input_names)
        return Failure(
            "incorrect", self._with_weights(f"{_listed(differences)}\nThis call's inputs: {inputs}.{earlier}")
        )

    def _with_weights(self, cause: str) -> str:
        if not (names := self.unmatched_weights):
            return cause
        shown = ", ".join(f"`{name}`" for name in names[:SHOWN_WEIGHTS])
        more = f" and {len(names) - SHOWN_WEIGHTS} more" * (len(names) > SHOWN_WEIGHTS)
        return (
            f"{cause}\nThese parameters of the reference have no counterpart in ModelNew, so their values were not "
            f"copied in: {shown}{more}. Give yours the same names and shapes."
        )


def _listed(differences: Sequence[str]) -> str:
    """Past the first few, only the sentence that names each."""
    short = [f"{each.partition('. ')[0].removesuffix('.')}." for each in differences[DESCRIBED:]]
    return "\n".join([*differences[:DESCRIBED], *short])


def _layout_differences(layout: OutputLayout, expected: Output) -> list[str]:
    if layout.structure != expected.structure[:MAX_STRUCTURE_CHARS]:
        return [f"forward returned {layout.structure[:200]}, where the reference returns {expected.structure[:200]}."]
    if {len(layout.shapes), len(layout.strides), len(layout.dtypes)} != {len(expected.returned)}:
        raise PeerGarbled
    differences = []
    claims = zip(layout.shapes, layout.strides, layout.dtypes, strict=True)
    for (name, leaf), (shape, strides, dtype) in zip(expected.returned.items(), claims, strict=True):
        if shape != tuple(leaf.shape):
            differences.append(f"The shape of {name} is {str(list(shape))[:200]}, expected {list(leaf.shape)}.")
        elif dtype != dtype_name(leaf.dtype):
            differences.append(f"The dtype of {name} is {dtype[:40]}, expected {dtype_name(leaf.dtype)}.")
        elif not is_dense(shape, strides):
            raise PeerGarbled
    return differences


def _tensors_of(layout: OutputLayout, snapshot: list[torch.Tensor]) -> list[torch.Tensor]:
    """For a layout that has no differences. The snapshot may go on with the written inputs."""
    parts = zip(snapshot, layout.shapes, layout.strides, layout.dtypes, strict=False)
    return [tensor_at(memory, TensorPlace(offset=0, shape=a, stride=b, dtype=c)) for memory, a, b, c in parts]
