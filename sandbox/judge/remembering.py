"""Refuses a task on which a submission could remember work from an earlier draw of the same recorded call."""

import secrets
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from agent_env.sandbox.attribution.primitives import kind_of_operator
from agent_env.sandbox.contract.accounts import PRIMITIVES
from agent_env.sandbox.contract.operators import OperatorMode, name_of
from agent_env.sandbox.contract.trees import tensors_in
from agent_env.sandbox.judge.draws import Draw
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.recordings import RecordedInputs
from agent_env.sandbox.judge.reference import Reference
from agent_env.sandbox.judge.tolerance import Tolerance, matches
from agent_env.sandbox.judge.trivial import Dataflow

# A scalar can match by chance, so only what matches on most of these counts.
TRIES = 7
ADVICE = "Leave the input out of the tensor file, and have get_inputs() draw it"


def refuse_remembered_work(
    reference: Reference,
    recorded: RecordedInputs,
    draw: Callable[[], Draw],
    fresh: Collection[int],
    tolerances: list[Tolerance],
) -> None:
    """`fresh` has the positions of the inputs that get new values on every draw."""
    suspects, passes = _results_of_inputs(reference, recorded, draw(), fresh), Counter[int]()
    calls = secrets.SystemRandom().sample(range(recorded.calls), min(TRIES, recorded.calls))
    for done, call in enumerate((calls * TRIES)[:TRIES], 1):
        with recorded.pinned_to(call):
            first, second = (reference.answer(draw().arguments).results for _ in range(2))
        passes.update(at for at in suspects if matches(first[at].values, second[at].values, tolerances[at]))
        if done - max(passes.values(), default=0) > TRIES / 2:
            return
    name = first[passes.most_common(1)[0][0]].name
    raise UnfitTask(
        f"it would pay for remembering its recorded inputs: {name} of one draw passes for the next draw of the "
        f"same recorded call. {ADVICE}"
    )


def _results_of_inputs(reference: Reference, recorded: RecordedInputs, draw: Draw, fresh: Collection[int]) -> list[int]:
    """The numbers of the results that are worked out from inputs. Beside those, a flag or a count may stay the same."""
    inputs = tensors_in(draw.arguments)
    new, replayed = (Dataflow([inputs[at] for at in each]) for each in (fresh, recorded.replayed))
    with new, replayed:
        results = reference.answer(draw.arguments, watch := _ReplayedPrimitives(new, replayed)).results
    if watch.found:
        names = ", ".join(f"`{reference.input_names[at]}`" for at in sorted(recorded.replayed))
        raise UnfitTask(
            f"it would pay for remembering its recorded inputs: it calls {watch.found} on values that follow from "
            f"{names} alone, and whole numbers are replayed as they were recorded. {ADVICE}"
        )
    computed = [at for at, each in enumerate(results) if new.reaches(each.values) or replayed.reaches(each.values)]
    return [
        at for at in computed if results[at].values.is_floating_point() or results[at].values.numel() > 1
    ] or computed


class _ReplayedPrimitives(OperatorMode):
    """Finds a matrix product, or the like, that reads replayed values and no new ones."""

    def __init__(self, new: Dataflow, replayed: Dataflow) -> None:
        super().__init__()
        self._new, self._replayed, self.found = new, replayed, ""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kind_of_operator(name_of(func)) in PRIMITIVES:
            tensors = tensors_in(args)
            if any(map(self._replayed.reaches, tensors)) and not any(map(self._new.reaches, tensors)):
                self.found = name_of(func)
        return func(*args, **(kwargs or {}))
