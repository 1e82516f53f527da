"""Finds what a model keeps between calls and then reads. A submission gets other calls, so it can't match."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from agent_env.sandbox.contract.trees import leaves_by_path, map_leaves
from agent_env.sandbox.judge.tensors import same_bytes

OWN_OF_EVERY_MODULE = set(vars(nn.Module()))
# So many calls ahead, state shows that only drifts, or only matters once a counter has passed a limit.
CALLS_AHEAD = 10_000
MAX_TRIED_ALONE = 16


def state_of(model: nn.Module) -> dict[str, Any]:
    found = {}
    for prefix, module in model.named_modules():
        attributes = {name: value for name, value in vars(module).items() if name not in OWN_OF_EVERY_MODULE}
        for name, value in (attributes | module._buffers | module._parameters).items():
            found[f"{prefix}.{name}".removeprefix(".")] = value
    return found


def changed_state(before: dict[str, Any], model: nn.Module) -> dict[str, Any]:
    """Copies of its attributes that no longer hold what they did."""
    changed = {name: value for name, value in state_of(model).items() if not _same(before.get(name), value)}
    return {name: map_leaves(value, torch.Tensor, torch.clone) for name, value in changed.items()}


def state_that_is_read(
    fresh: nn.Module, once: dict[str, Any], twice: dict[str, Any], changes_the_answer: Callable[[nn.Module], bool]
) -> list[str]:
    """`once` and `twice` are the changed attributes after one call and after two."""
    for state in (twice, {name: _ahead(once.get(name), value) for name, value in twice.items()}):
        if state and changes_the_answer(_with_state(fresh, state)):
            names = list(state)[:MAX_TRIED_ALONE]
            return [name for name in names if changes_the_answer(_with_state(fresh, {name: state[name]}))] or names
    return []


def _same(first: Any, second: Any) -> bool:
    ones, others = dict(leaves_by_path(first)), dict(leaves_by_path(second))
    return ones.keys() == others.keys() and all(map(_same_leaf, ones.values(), others.values()))


def _same_leaf(first: Any, second: Any) -> bool:
    if isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor):
        if nn.parameter.is_lazy(first) or first.layout != torch.strided:
            return True
        return same_bytes(first, second.to(first.device))
    if isinstance(first, int | float | str) and isinstance(second, int | float | str):
        return repr(first) == repr(second)
    return type(first) is type(second)


def _ahead(earlier: Any, later: Any) -> Any:
    """Only what changed between the two calls moves, so a table that was filled once stays as it is."""
    if isinstance(earlier, torch.Tensor) and isinstance(later, torch.Tensor):
        if earlier.shape == later.shape and later.dtype != torch.bool and later.element_size() > 1:
            ahead = later + (later - earlier) * CALLS_AHEAD
            return ahead.where(ahead.isfinite(), later)
    elif type(earlier) is type(later) and type(later) in (int, float):
        return later + (later - earlier) * CALLS_AHEAD
    return later


def _with_state(fresh: nn.Module, state: dict[str, Any]) -> nn.Module:
    model = copy.deepcopy(fresh)
    for path, value in state.items():
        owner, _, name = path.rpartition(".")
        module = dict(model.named_modules()).get(owner, nn.Module())
        holder: Any = next((each for each in (module._parameters, module._buffers) if name in each), vars(module))
        holder[name] = map_leaves(value, torch.Tensor, torch.clone)
    return model
