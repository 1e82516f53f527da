"""How far an output may be from the reference's."""

import math
from dataclasses import dataclass

import torch

from agent_env.sandbox.judge.tensors import CHUNK, SENTINEL, chunks, is_float8, widened

# Up to this share, elements that a near-tie explains leave the rest of the call as evidence.
NEAR_TIE_SHARE = 0.01
# The worst excess of a large output need not be exact if it is surely below this.
FAR_WITHIN = 0.25


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `relative * (scale + |expected|)`."""

    relative: float
    scale: float
    bias: float = math.inf
    """How far all elements together may lean one way, as a share of their size."""
    near_tie_share: float = NEAR_TIE_SHARE
    """More where the reference's own rounding moves many elements across a threshold."""
    stepped: bool = False
    """Whether it is rounded from values of low precision, so that `near_tie_share` of it may be one step off."""
    sentinel: float = SENTINEL
    """Values from this size on only mark positions, and say nothing of the scale or of a bias."""

    def allowed(self, expected: torch.Tensor) -> torch.Tensor:
        return expected.abs().add_(self.scale).mul_(self.relative)


EXACT = Tolerance(0.0, 0.0)


def excess(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    """Each element's error over what is allowed: above 1 is wrong. Infinities and NaNs must match."""
    if not expected.is_floating_point():
        return torch.where(got == expected, 0.0, math.inf)
    got, expected = widened(got), widened(expected)
    ratio = _error_over_allowed(got, expected, tolerance).nan_to_num_(math.inf, math.inf)
    return ratio.masked_fill_((got == expected) | (got.isnan() & expected.isnan()), 0.0)


def worst_excess(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> float:
    if not expected.numel():
        return 0.0
    pairs = list(zip(chunks(got), chunks(expected), strict=True))
    if expected.is_floating_point() and tolerance.relative:
        if expected.numel() >= CHUNK and expected.element_size() > 2 and tolerance.scale:
            # Against what even the smallest element is allowed, which moves a quarter as many bytes.
            error = torch.stack([end for a, b in pairs for end in (a - b).aminmax()]).abs_().max().item()
            if (at_most := error / (tolerance.relative * tolerance.scale)) <= FAR_WITHIN:
                return at_most
        # Where all is finite this is the same, and moves about half as many bytes.
        ratios = [_error_over_allowed(widened(a), widened(b), tolerance).max() for a, b in pairs]
        if math.isfinite(worst := torch.stack(ratios).max().item()):
            return worst
    return torch.stack([excess(*pair, tolerance).max() for pair in pairs]).max().item()


def _error_over_allowed(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> torch.Tensor:
    return (got - expected).abs_().div_(tolerance.allowed(expected))


def count_wrong(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> int:
    pairs = zip(chunks(got), chunks(expected), strict=True)
    return sum(int((excess(*pair, tolerance) > 1).count_nonzero()) for pair in pairs)


def matches(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> bool:
    return (got.shape, got.dtype) == (expected.shape, expected.dtype) and worst_excess(got, expected, tolerance) <= 1


def within_a_step(got: torch.Tensor, expected: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Whether they are neighbours among the values of `dtype`, which is an integer or a float8 type."""
    if not is_float8(dtype):
        return (got.long() - expected.long()).abs_() <= 1
    limits, got, expected = torch.finfo(dtype), got.float(), expected.float()
    return (got - expected).abs_() <= got.abs().minimum(expected.abs()).clamp_(min=limits.tiny).mul_(limits.eps)
