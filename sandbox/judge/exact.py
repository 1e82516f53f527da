"""Runs a reference in float64, for the answer that it would give with no rounding."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from agent_env.sandbox.judge.inputs import place_in_the_task

WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex64: torch.complex128,
}
NARROWING = {torch.Tensor.half, torch.Tensor.bfloat16, torch.Tensor.float}
CASTS = NARROWING | {torch.Tensor.double, torch.Tensor.to, torch.Tensor.type, torch.Tensor.type_as}
FINFO = torch.finfo


def in_float64(model: torch.nn.Module) -> torch.nn.Module:
    def widen(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(WIDER.get(tensor.dtype, tensor.dtype))

    for module in model.modules():
        vars(module).update({name: widen(each) for name, each in vars(module).items() if torch.is_tensor(each)})
    widened: torch.nn.Module = model._apply(widen)
    return widened


def noting_finfo(asked: dict[str, torch.dtype]) -> AbstractContextManager[object]:
    def note(dtype: torch.dtype) -> torch.dtype:
        asked[place_in_the_task()] = dtype
        return dtype

    return _finfo_of(note)


def repeating_finfo(asked: dict[str, torch.dtype]) -> AbstractContextManager[object]:
    """An epsilon from `torch.finfo(x.dtype)` is part of the formula, and must not shrink as x widens."""
    return _finfo_of(lambda dtype: asked.get(place_in_the_task(), dtype))


def _finfo_of(choose: Callable[[torch.dtype], torch.dtype]) -> AbstractContextManager[object]:
    return patch("torch.finfo", lambda dtype=None: FINFO(choose(dtype or torch.get_default_dtype())))


@contextmanager
def without_rounding() -> Iterator[None]:
    """Casts to a narrower float give float64. Those to float8 or an integer stay, since they are the task."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widening():
            yield
    finally:
        torch.set_default_dtype(default)


class _Widening(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.view:
            args = [_wider(each) for each in args]
            kwargs = {name: _wider(each) for name, each in (kwargs or {}).items()}
        result = (torch.Tensor.double if func in NARROWING else func)(*args, **(kwargs or {}))
        # The reference may count on a cast to copy, and go on in place.
        return result.clone() if func in CASTS and result is args[0] and result.is_floating_point() else result


def _wider(argument: Any) -> Any:
    return WIDER.get(argument, argument) if isinstance(argument, torch.dtype) else argument
