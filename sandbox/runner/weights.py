"""Builds a submission's model, and gives it the reference's weights.

Random weights agree through the seed. Those that start as constants have been given other values by the judge, so each
needs a counterpart here: by its name, or else by its size, its constant and the order in which they were made.
"""

import math
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from agent_env.records import Device
from agent_env.sandbox.contract.arena import tensor_at
from agent_env.sandbox.contract.messages import Load, Weight
from agent_env.sandbox.contract.models import constant_of, construct, weights_in_order
from agent_env.sandbox.contract.operators import OperatorMode
from agent_env.sandbox.contract.trees import tensors_in

# A constant may have been rounded to half precision.
SAME_CONSTANT = 1e-2
MAX_PACKED = MAX_REPORTED = 64


def build_with_weights(
    factory: Callable[..., Any], request: Load, memory: torch.Tensor, device: Device
) -> tuple[Any, tuple[str, ...]]:
    """The model, and the names of the reference's weights that have no counterpart in it."""

    def build() -> tuple[Any, list[torch.Tensor]]:
        return construct(factory, pickle.loads(request.pickled_init_args), request.weights_seed, device)

    values = {name: tensor_at(memory, weight.place) for name, weight in request.weights.items()}
    missing = dict(request.weights)
    if request.matching == "after construction":
        model, made = build()
    else:
        chosen = _choose_fills(build, missing, only_parameters=request.matching == "as parameters are made")
        with _Overwriting({operation: values[name] for operation, name in chosen.items()}):
            model, made = build()
    own = weights_in_order(model, made)
    free = {name: each for name, each in own.items() if not _copy_by_name(name, each, missing, values)}
    spare = [*free.values(), *_attributes_of(model)]
    if request.matching == "as parameters are made":
        # A buffer of zeros may be scratch space, so one way leaves those alone.
        spare = [each for each in spare if isinstance(each, torch.nn.Parameter)]

    def has_counterpart(name: str, weight: Weight) -> bool:
        if request.lazy and _copy_by_shape(name, values[name], free):
            return True
        if weight.constant is not None:
            return _copy_by_constant(weight, values[name], spare)
        return any(_same_values(each, values[name]) for each in spare)

    unmatched = [name for name, weight in missing.items() if not has_counterpart(name, weight)]
    return model.to(device), tuple(unmatched[:MAX_REPORTED])


def _copy_by_name(name: str, own: Any, missing: dict[str, Weight], values: dict[str, torch.Tensor]) -> bool:
    if name not in missing:
        return False
    if is_lazy(own):
        own.materialize(values[name].shape)
    if own.shape != values[name].shape:
        return False
    own.copy_(values[name])
    del missing[name]
    return True


def _copy_by_constant(weight: Weight, values: torch.Tensor, spare: list[torch.Tensor]) -> bool:
    """Into a whole tensor of its size, or else into a run of a larger one, in which weights may have been packed."""
    assert weight.constant is not None
    size = values.numel()
    plain = [each for each in spare if not is_lazy(each) and each.layout == torch.strided and each.is_contiguous()]
    fitting = [each for each in plain if each.is_floating_point() and size <= each.numel() <= size * MAX_PACKED]
    for flat in sorted((each.view(-1) for each in fitting), key=lambda each: len(each) > size):
        holds = (flat.double() - weight.constant).abs() <= SAME_CONSTANT * abs(weight.constant)
        counts = torch.nn.functional.pad(holds.cumsum(0), (1, 0))
        if len(starts := (counts[size:] - counts[:-size] == size).nonzero()):
            flat[int(starts[0]) :][:size].copy_(values.reshape(-1))
            return True
    return False


def _copy_by_shape(name: str, values: torch.Tensor, free: dict[str, Any]) -> bool:
    for own_name, own in free.items():
        if is_lazy(own) and own_name.rpartition(".")[2] == name.rpartition(".")[2]:
            own.materialize(values.shape)
        if not is_lazy(own) and (own.shape, own.dtype) == (values.shape, values.dtype):
            free.pop(own_name).copy_(values)
            return True
    return False


def _same_constant(constant: float, weight: Weight) -> bool:
    return weight.constant is not None and math.isclose(constant, weight.constant, rel_tol=SAME_CONSTANT)


def _same_values(own: torch.Tensor, values: torch.Tensor) -> bool:
    alike = not is_lazy(own) and (own.layout, own.dtype, own.numel()) == (values.layout, values.dtype, values.numel())
    return alike and torch.equal(
        *(each.contiguous().view(-1).view(torch.uint8).to(values.device) for each in (own, values))
    )


def _attributes_of(model: torch.nn.Module) -> list[torch.Tensor]:
    registries = ("_parameters", "_buffers", "_modules")
    return tensors_in([value for each in model.modules() for key, value in vars(each).items() if key not in registries])


@dataclass(eq=False)
class _Fill:
    """An operation of the constructor that left a tensor filled with one value."""

    operation: int
    tensor: torch.Tensor
    constant: float
    sources: list["_Fill"] = field(default_factory=list)
    """The earlier ones that it was computed from."""


def _choose_fills(
    build: Callable[[], tuple[Any, list[torch.Tensor]]], missing: dict[str, Weight], only_parameters: bool
) -> dict[int, str]:
    """Builds the model once, to see which operation stands for which weight. Takes those weights out of `missing`."""
    with _Recording(math.prod(each.place.shape) for each in missing.values() if each.constant is not None) as seen:
        model, made = build()
    fills = sorted(seen.fills.values(), key=lambda fill: fill.operation)
    if only_parameters:
        storages = {each.untyped_storage().data_ptr() for each in made if not is_lazy(each)}
        fills = [fill for fill in fills if fill.tensor.untyped_storage().data_ptr() in storages]
        fills = [fill for fill in fills if not set(fill.sources) & set(fills)]
    else:
        fills = [fill for fill in fills if all(source.constant != fill.constant for source in fill.sources)]
    names = {each.data_ptr(): name for name, each in model.named_parameters() if not is_lazy(each)}
    chosen: dict[int, str] = {}
    for by_name in (True, False):
        for fill in fills:
            for name in [names.get(fill.tensor.data_ptr(), "")] if by_name else list(missing):
                weight = missing.get(name)
                fits = weight and math.prod(weight.place.shape) == fill.tensor.numel()
                if weight and fits and _same_constant(fill.constant, weight) and fill.operation not in chosen:
                    chosen[fill.operation] = name
                    del missing[name]
    return chosen


class _Counting(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.operation = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        # torch.tensor(...) shows only as the view that announces it.
        writes = not func.is_view or func is torch.ops.aten.lift_fresh.default
        if writes and isinstance(result, torch.Tensor) and "empty" not in func.__name__:
            self.operation += 1
            self.after(result, args)
        return result

    def after(self, result: torch.Tensor, args: Any) -> None:
        raise NotImplementedError


class _Recording(_Counting):
    def __init__(self, sizes: Iterable[int]) -> None:
        super().__init__()
        self.sizes = set(sizes)
        self.fills: dict[int, _Fill] = {}
        """By address. A later write to the same tensor takes the place of an earlier one."""

    def after(self, result: torch.Tensor, args: Any) -> None:
        if result.layout != torch.strided or result.numel() not in self.sizes:
            return
        self.fills.pop(result.data_ptr(), None)
        if (constant := constant_of(result)) is not None:
            read = [self.fills.get(each.data_ptr()) for each in tensors_in(args) if each.layout == torch.strided]
            sources = [source for fill in read if fill for source in (fill, *fill.sources)]
            self.fills[result.data_ptr()] = _Fill(self.operation, result, constant, sources)


class _Overwriting(_Counting):
    def __init__(self, values: dict[int, torch.Tensor]) -> None:
        super().__init__()
        self.values = values

    def after(self, result: torch.Tensor, args: Any) -> None:
        if (values := self.values.get(self.operation)) is not None and values.numel() == result.numel():
            result.copy_(values.reshape(result.shape))
