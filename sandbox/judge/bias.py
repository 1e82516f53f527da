"""Finds a steady bias in errors that are each within the tolerance. Rounding errors average out, and mistakes don't."""

import math
from typing import NamedTuple

import torch

from agent_env.sandbox.judge.tolerance import Tolerance

MIN_CALLS, STANDARD_ERRORS = 4, 4.0


class CallBias(NamedTuple):
    """Of one output in one call. `along / weight` is the share by which its values are too large."""

    along: float
    weight: float
    offset: float
    """The share by which they are too high."""


def bias_of(got: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance) -> CallBias:
    """Each element counts by its error over its tolerance, and one that is out of it counts for nothing."""
    got, expected = got.double(), expected.double()
    size = expected.abs().add_(tolerance.scale)
    errors = (got - expected).div_(size)
    counted = (errors.abs() <= tolerance.relative) & (expected.abs() < tolerance.sentinel)
    errors, values = errors.where(counted, 0.0), (expected / size).where(counted, 0.0)
    sums = torch.stack([errors @ values, values @ values, errors.sum()]).tolist()
    return CallBias(*(each / max(1, len(errors)) for each in sums))


def steady_ratio(parts: list[tuple[float, float]]) -> tuple[float, float]:
    """The ratio of the sums of many calls' parts, and how much of its size is beyond doubt.

    Errors within a call may share a cause, such as a rounded norm. So the doubt comes from the scatter between calls.
    """
    if not (weight := sum(each for _, each in parts)):
        return 0.0, 0.0
    ratio = sum(each for each, _ in parts) / weight
    if len(parts) < MIN_CALLS:
        return ratio, 0.0
    scatter = math.hypot(*(top - ratio * bottom for top, bottom in parts)) * math.sqrt(len(parts) / (len(parts) - 1))
    return ratio, max(0.0, abs(ratio) - STANDARD_ERRORS * scatter / weight)


def describe_bias(name: str, calls: list[tuple[CallBias, float]]) -> str | None:
    """`calls` has each call's bias, with the most that its kind of draw allows."""
    allowed = sum(limit for _, limit in calls) / len(calls)
    gain, sure_gain = steady_ratio([(bias.along, bias.weight) for bias, _ in calls])
    offset, sure_offset = steady_ratio([(bias.offset, 1.0) for bias, _ in calls])
    if sure_gain > allowed:
        how = f"{abs(gain):.2%} too {'large' if gain > 0 else 'small'} in magnitude"
    elif sure_offset > allowed:
        how = f"too {'high' if offset > 0 else 'low'} by {abs(offset):.2%} of its scale"
    else:
        return None
    return f"Over {len(calls)} calls, {name} is steadily {how}. Rounding explains at most {allowed:.2%}."
