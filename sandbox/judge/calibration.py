"""Sets an output's tolerance from the reference's own error against its exact answer."""

import math
from dataclasses import replace

import torch

from agent_env.sandbox.contract.arena import dtype_name
from agent_env.sandbox.contract.rules import (
    BIAS_FLOOR,
    SMALL_ROW_FACTOR,
    TF32_TOLERANCE_FLOOR,
    TOLERANCE_CEILING,
    TOLERANCE_FLOOR,
)
from agent_env.sandbox.judge.bias import bias_of
from agent_env.sandbox.judge.errors import UnfitTask
from agent_env.sandbox.judge.results import ResultTensor
from agent_env.sandbox.judge.tensors import SENTINEL, sample_positions, scale_of, sentinel_in
from agent_env.sandbox.judge.tolerance import EXACT, NEAR_TIE_SHARE, Tolerance, excess, within_a_step

# The submission's error and the reference's add up, and another order of addition can be a few times worse.
ERROR_MARGIN = 8.0
# Not the maximum, which one flipped near-tie would set.
ERROR_QUANTILE = 0.99
# What the two above come to for normal errors.
MEDIAN_MARGIN = 32.0
# A submission's roundings may move more elements across a threshold than the reference's do, but not most of them.
FLIP_MARGIN, MAX_EXTRA_FLIPS = 3.0, 0.2
MAX_FLOAT_FLIPS, MAX_DISCRETE_FLIPS = 0.1, 0.25
# What is stored is rounded at its own size, however small the update was.
UPDATE_ULPS = 16
MIN_STEPPED_FLIPS, MIN_ONE_STEP_SHARE = 0.002, 2 / 3


class Unstable(UnfitTask):
    pass


class Calibration:
    """Pools one output's scale and the reference's own error over several draws.

    Judged draw by draw, a sum that happened to be near zero would get almost no tolerance.
    """

    def __init__(self, first: ResultTensor, tf32: bool) -> None:
        self.name, self.dtype = first.name, first.dtype.to_real()
        self.floor = TOLERANCE_FLOOR.get(dtype_name(self.dtype))
        """None for integers and float8, which must be exact."""
        self.bias_floor = BIAS_FLOOR.get(dtype_name(self.dtype), 0.0)
        if tf32 and self.dtype == torch.float32:
            # Tensor cores may cut off their operands' last bits, and that always leans one way.
            self.floor = self.bias_floor = TF32_TOLERANCE_FLOOR
        self.sentinel = SENTINEL
        if self.floor is not None:
            picked = sample_positions(first.values, first.before)
            self.sentinel = sentinel_in(values := first.values.take(picked))
            if first.before is not None and (scale := scale_of(values)):
                # An optimiser's step is far smaller than the parameter, and is what must be right.
                share = SMALL_ROW_FACTOR * scale_of(values - first.before.take(picked)) / scale
                self.floor = min(self.floor, max(self.floor * share, UPDATE_ULPS * torch.finfo(self.dtype).eps))
        self.scales: list[float] = []
        self.own: list[torch.Tensor] = []
        self.exact: list[torch.Tensor] = []

    def add(self, result: ResultTensor, exact: torch.Tensor | None) -> None:
        self.scales.append(scale_of(result.values, result.before, self.sentinel))
        if exact is not None and exact.shape == result.values.shape:
            picked = sample_positions(result.values, result.before)
            self.own.append(result.values.take(picked))
            self.exact.append(exact.take(picked))

    def least(self) -> Tolerance:
        if self.floor is None:
            return EXACT
        scale = math.hypot(*self.scales) / math.sqrt(len(self.scales))
        return Tolerance(self.floor, scale, self.bias_floor, sentinel=self.sentinel)

    def tolerance(self) -> Tolerance:
        """Raises `Unstable` if rounding decides too much of the output."""
        if not sum(map(len, self.own)):
            return self.least()
        own, exact = torch.cat(self.own), torch.cat(self.exact)
        return self._discrete(own, exact) if self.floor is None else self._continuous(own.double(), exact, self.least())

    def _continuous(self, own: torch.Tensor, exact: torch.Tensor, least: Tolerance) -> Tolerance:
        errors = ((own - exact).abs() / (least.scale + own.abs())).nan_to_num(0.0, 0.0, 0.0)
        if least.scale < least.sentinel:
            errors[own.abs() >= least.sentinel] = 0  # the least float, say, is another in float64
        relative = ERROR_MARGIN * errors.quantile(ERROR_QUANTILE, interpolation="higher").item()
        if relative > TOLERANCE_CEILING:
            # Near-ties may have set that, and they are dealt with one by one.
            relative = min(TOLERANCE_CEILING, MEDIAN_MARGIN * errors[errors > 0].median().item())
        tolerance = replace(least, relative=max(least.relative, relative))
        flips = (errors > tolerance.relative).float().mean().item()
        if flips > MAX_FLOAT_FLIPS:
            raise self._unstable(flips, f"move by more than {tolerance.relative:.2g} of their scale")
        found = bias_of(exact, own, tolerance)
        own_bias = max(abs(found.along) / (found.weight or 1.0), abs(found.offset))
        # A float32 output of bfloat16 arithmetic leans as far as a bfloat16 output does.
        inherited = min(tolerance.relative / 4, BIAS_FLOOR["bfloat16"])
        bias = max(least.bias, inherited, tolerance.relative / ERROR_MARGIN, 2 * own_bias)
        return replace(tolerance, bias=bias, near_tie_share=_near_tie_share(flips))

    def _discrete(self, own: torch.Tensor, exact: torch.Tensor) -> Tolerance:
        flipped = excess(exact, own, EXACT) > 1
        flips = flipped.float().mean().item()
        stepped = flips >= MIN_STEPPED_FLIPS and self.dtype != torch.bool
        if stepped:
            near = within_a_step(exact[flipped], own[flipped], self.dtype)
            stepped = near.float().mean().item() >= MIN_ONE_STEP_SHARE
        if flips > MAX_DISCRETE_FLIPS and not stepped:
            raise self._unstable(flips, "change")
        return replace(EXACT, near_tie_share=_near_tie_share(flips), stepped=stepped)

    def _unstable(self, flips: float, how: str) -> Unstable:
        return Unstable(
            f"rounding decides {self.name}: {flips:.0%} of its elements {how} when the reference runs in float64, so "
            "right can't be told from wrong. Compute it in a stabler way or in more precision, or give the Model a "
            "normal_form method that returns what is to be compared"
        )


def _near_tie_share(flips: float) -> float:
    return NEAR_TIE_SHARE + min(FLIP_MARGIN * flips, flips + MAX_EXTRA_FLIPS)
