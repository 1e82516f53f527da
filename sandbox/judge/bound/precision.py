"""The narrowest numbers in which a task's products can be made, found by making them so."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from agent_env.sandbox.contract.operators import OperatorMode, bind, name_of
from agent_env.sandbox.contract.rates import Precision
from agent_env.sandbox.judge.bound.products import PRODUCTS
from agent_env.sandbox.judge.reference import Reference
from agent_env.sandbox.judge.tolerance import Tolerance, matches

HALF_BITS, FLOAT8_BITS, INT8_STEPS = 11, 4, 127
Trial = tuple[Callable[[], list[Any]], Sequence[Tolerance]]
"""Draws a call's arguments, for which these tolerances hold."""


def precision_of(dtype: torch.dtype) -> Precision:
    if not (dtype.is_floating_point or dtype.is_complex):
        return 8
    widths: dict[int, Precision] = {1: 8, 2: 16, 4: 32, 8: 64}
    return widths[dtype.to_real().itemsize]


def narrowest(reference: Reference, widest: Precision, trials: Sequence[Trial]) -> Precision:
    """`widest` is that of the reference's own products."""
    narrower: list[Precision] = [each for each in ROUNDINGS if each < widest]
    for draw, tolerances in trials:
        if narrower:
            expected = reference.answer(arguments := draw())
        for at, precision in enumerate(narrower):
            rounded = reference.answer(arguments, _RoundedFactors(precision))
            pairs = zip(rounded.results, expected.results, tolerances, strict=True)
            if not all(matches(got.values, right.values, tolerance) for got, right, tolerance in pairs):
                narrower = narrower[:at]
                break
    return min([widest, *narrower])


class _RoundedFactors(OperatorMode):
    def __init__(self, precision: Precision) -> None:
        super().__init__()
        self.precision = precision

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (product := PRODUCTS.get(name_of(func))):
            return func(*args, **(kwargs or {}))
        named = zip(bind(func, args, {}), args, strict=False)
        return func(*(self._rounded(each) if name in product.factors else each for name, each in named), **kwargs or {})

    def _rounded(self, factor: torch.Tensor) -> torch.Tensor:
        is_real = factor.layout == torch.strided and factor.is_floating_point() and factor.numel()
        if not is_real or precision_of(factor.dtype) <= self.precision:
            return factor
        return torch.empty_like(factor).copy_(ROUNDINGS[self.precision](factor.float()))


def _to_bits(values: torch.Tensor, bits: int) -> torch.Tensor:
    """The exponent keeps its range, since a kernel can scale."""
    dropped = 24 - bits
    return (values.view(torch.int32) + (1 << dropped - 1)).bitwise_and_(-1 << dropped).view(torch.float32)


def _to_a_byte(values: torch.Tensor) -> torch.Tensor:
    """Float8, or int8 with a scale for each row, whichever is closer."""
    step = values.abs().amax(-1, keepdim=True).clamp_(min=torch.finfo().tiny * INT8_STEPS) / INT8_STEPS
    forms = _to_bits(values, FLOAT8_BITS), (values / step).round_().mul_(step)
    return min(forms, key=lambda form: float(torch.dist(form, values)))


ROUNDINGS: dict[Precision, Callable[[torch.Tensor], torch.Tensor]] = {
    16: lambda values: _to_bits(values, HALF_BITS),
    8: _to_a_byte,
}
