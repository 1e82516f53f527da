"""Whether a task, or one of its outputs, would pay for an answer that takes no work."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import torch

from agent_env.sandbox.contract.operators import OperatorMode, name_of, takes_only_the_shape
from agent_env.sandbox.contract.trees import tensors_in
from agent_env.sandbox.judge.draws import Draw
from agent_env.sandbox.judge.results import Output, ResultTensor
from agent_env.sandbox.judge.tensors import computable
from agent_env.sandbox.judge.tolerance import EXACT, Tolerance, matches

ZEROS, OWN_INPUT, OTHER_OUTPUT = "all zeros", "its own input", "the output for another input"
TrivialAnswer = tuple[int, str]
"""The number of a result, and a trivial answer for it."""


class TrivialAnswers:
    """Those that no kind of draw has ruled out so far."""

    def __init__(self, first: Output, computed: Collection[int]) -> None:
        """`computed` has the results that the reference works out from inputs that change."""
        self.names, self.computed = [result.name for result in first.results], computed
        self.open = [(number, name) for number in range(len(self.names)) for name in (ZEROS, OWN_INPUT, OTHER_OUTPUT)]
        self.inexact: set[TrivialAnswer] = set()

    def passing(
        self, draw: Draw, answer: Output, previous: Output | None, tolerances: list[Tolerance]
    ) -> list[TrivialAnswer]:
        found = []
        for number, name in self.open:
            result = answer.results[number]
            tries = _trivial_answers(name, result, draw, previous.results[number] if previous else result)
            if passes := [each for each in tries if matches(each, result.values, tolerances[number])]:
                found.append((number, name))
                if not any(matches(each, result.values, EXACT) for each in passes):
                    self.inexact.add((number, name))
        return found

    def keep_most_common(self, passes: list[list[TrivialAnswer]]) -> None:
        """A scalar, such as a mean loss, can match on one draw by chance. So only what passes on most draws counts."""
        counts = Counter(trivial for each in passes for trivial in each)
        self.open = [trivial for trivial in self.open if counts[trivial] > len(passes) / 2]

    def refusal(self) -> str | None:
        """A constant, or an input that is handed on, may stand beside real work if it is exactly that."""
        if len({number for number, _ in self.open}) == len(self.names):
            return f"it would pay for no work: {self.open[0][1]} passes as its answer on every kind of draw"
        for number, name in self.open:
            skips_work = name != OWN_INPUT and number in self.computed
            if (number, name) in self.inexact or skips_work:
                return (
                    f"it would pay for no work on {self.names[number]}: {name} passes for that on every kind of draw. "
                    "Return it in more precision, draw inputs on which it varies more, or drop it"
                )
        return None


def _trivial_answers(name: str, result: ResultTensor, draw: Draw, previous: ResultTensor) -> list[torch.Tensor]:
    if name == ZEROS:
        return [torch.zeros_like(result.values)]
    if name == OWN_INPUT:
        return [computable(each) for each in tensors_in(draw.arguments) if each.dtype == result.dtype]
    return [previous.values]


class Dataflow(OperatorMode):
    """Follows which memory holds values that come from the given tensors."""

    def __init__(self, sources: list[torch.Tensor]) -> None:
        super().__init__()
        self._reached = {each.untyped_storage().data_ptr() for each in sources}

    def reaches(self, tensor: torch.Tensor) -> bool:
        return tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() in self._reached

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            reached = not takes_only_the_shape(name_of(func)) and any(map(self.reaches, tensors_in(args)))
            addresses = {
                each.untyped_storage().data_ptr() for each in tensors_in(result) if each.layout == torch.strided
            }
            self._reached = self._reached | addresses if reached else self._reached - addresses
        return result
