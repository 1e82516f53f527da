"""Runs a reference in float64, for the answer that it would give with no rounding."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from agent_env.sandbox.judge.input_sampler import place_in_the_task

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
def without_rounding(widens_casts: bool) -> Iterator[None]:
    """Casts to a narrower float may give float64. Those to float8 or an integer stay, since they are the task."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64 if widens_casts else default)
    try:
        with _Widening(widens_casts):
            yield
    finally:
        torch.set_default_dtype(default)


class _Widening(TorchFunctionMode):
    def __init__(self, widens_casts: bool) -> None:
        super().__init__()
        self.widens_casts = widens_casts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.view and isinstance(dtype := [*args, *kwargs.values()][-1], torch.dtype):
            return self._bits_of(args[0], dtype)
        if not self.widens_casts:
            return func(*args, **kwargs)
        wider = {name: _wider(each) for name, each in kwargs.items()}
        result = (torch.Tensor.double if func in NARROWING else func)(*map(_wider, args), **wider)
        # The reference may count on a cast to copy, and go on in place.
        return result.clone() if func in CASTS and result is args[0] and result.is_floating_point() else result

    def _bits_of(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Code that takes a float apart knows the bits of the one that it was written for."""
        if tensor.dtype == torch.float64 and dtype.itemsize != tensor.element_size():
            if dtype.itemsize != torch.float32.itemsize:
                raise TypeError("there are two floats of 16 bits")
            tensor = tensor.float()
        return tensor.view(dtype).to(_wider(dtype) if self.widens_casts else dtype)


def _wider(argument: Any) -> Any:
    return WIDER.get(argument, argument) if isinstance(argument, torch.dtype) else argument
