"""How far an output may be from the reference's. Works in chunks, since outputs reach gigabytes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from agent_env.sandbox.contract.arena import dtype_name
from agent_env.sandbox.contract.rules import TOLERANCE_FLOOR

CHUNK = 1 << 24
ERROR_SAMPLE = 1 << 16
# The submission's error and the reference's add up, and another order of addition can be a few times worse.
ERROR_MARGIN = 8.0
# Not the maximum, which one flipped near-tie would set.
ERROR_QUANTILE = 0.99
# Values like -1e9 mark masked positions, and would make the tolerance dwarf all the others.
SENTINEL = 1e9
COARSEST_FLOOR = 0.25


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `relative * (scale + |expected|)`."""

    relative: float
    scale: float

    def allowed(self, expected: torch.Tensor) -> torch.Tensor:
        return expected.abs().add_(self.scale).mul_(self.relative)


EXACT = Tolerance(0.0, 0.0)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def values_of(tensor: torch.Tensor) -> torch.Tensor:
    return as_real(tensor).reshape(-1)


def widened(values: torch.Tensor) -> torch.Tensor:
    return values if values.dtype == torch.float64 else values.float()


def chunks(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    yield from values_of(tensor).split(CHUNK)


def scale_of(tensor: torch.Tensor) -> float:
    """The root mean square of its ordinary values."""
    if not as_real(tensor).is_floating_point() or not tensor.numel():
        return 0.0
    for limit in (SENTINEL, math.inf):
        squares = torch.zeros((), dtype=torch.float64, device=tensor.device)
        for part in map(widened, chunks(tensor)):
            squares += torch.linalg.vector_norm(part.where(part.abs() < limit, 0.0), dtype=torch.float64).square()
        if total := squares.item():
            return math.sqrt(total / tensor.numel())
    return 0.0


class Calibration:
    """Pools one output's scale and the reference's own error over several draws.

    Judged draw by draw, a sum that happened to be near zero would get almost no tolerance.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype.to_real()
        self.scales: list[float] = []
        self.samples: list[tuple[torch.Tensor, torch.Tensor]] = []

    def add(self, answer: torch.Tensor, in_float64: torch.Tensor | None) -> None:
        self.scales.append(scale_of(answer))
        if self.dtype.is_floating_point and in_float64 is not None and answer.numel():
            own, exact = values_of(answer), values_of(in_float64)
            if len(own) > ERROR_SAMPLE:
                picked = torch.randint(len(own), (ERROR_SAMPLE,), device=own.device)
                own, exact = own[picked], exact[picked]
            self.samples.append(((own.double() - exact).abs(), own.double().abs()))

    def tolerance(self) -> Tolerance:
        if not self.dtype.is_floating_point:
            return EXACT
        scale = math.hypot(*self.scales) / math.sqrt(len(self.scales))
        relative = TOLERANCE_FLOOR.get(dtype_name(self.dtype), COARSEST_FLOOR)
        if self.samples:
            errors = torch.cat([error / (scale + size) for error, size in self.samples]).nan_to_num(0.0, 0.0, 0.0)
            relative = max(relative, ERROR_MARGIN * errors.quantile(ERROR_QUANTILE, interpolation="higher").item())
        return Tolerance(relative, scale)


def excess(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """Each element's error over what is allowed: above 1 is wrong. Infinities and NaNs must match."""
    if not expected.is_floating_point():
        return torch.where(got == expected, 0.0, math.inf)
    got, expected = widened(got), widened(expected)
    ratio = (got - expected).abs_().div_(tolerance.allowed(expected)).nan_to_num_(math.inf, math.inf)
    return ratio.masked_fill_((got == expected) | (got.isnan() & expected.isnan()), 0.0)


def worst_excess(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> float:
    if not expected.numel():
        return 0.0
    pairs = zip(chunks(got), chunks(expected), strict=True)
    return torch.stack([excess(*pair, tolerance).max() for pair in pairs]).max().item()
