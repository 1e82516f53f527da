"""Says what the wrong elements of a result have in common, which often names the mistake. Pure."""

import math
from collections.abc import Sequence

import numpy
import torch
from numpy.typing import NDArray

# Fewer have something in common by chance.
LEAST_WRONG = 4
SAMPLED = 4096
# A wrong kernel gets some elements right by luck, such as the zeros of a ReLU.
MOSTLY = 0.9
STEADY = 0.01
Indices = NDArray[numpy.int64]


def describe_pattern(
    shape: Sequence[int], count: int, positions: torch.Tensor, got: torch.Tensor, expected: torch.Tensor
) -> str:
    """`positions` are flat and rising. They are those of all `count` wrong elements, or of the first of them."""
    if count < LEAST_WRONG:
        return ""
    places = positions.cpu().numpy()
    step = max(1, len(places) // SAMPLED)
    # A sample rules most patterns out cheaply. It proves none, since its step may line up with the columns.
    may_have_one = not got.is_complex() and _how(got[::step], expected[::step])
    sentences = [_where(tuple(shape), count, places), _how(got, expected) if may_have_one else ""]
    return "".join(f" {sentence}" for sentence in sentences if sentence)


def _where(shape: tuple[int, ...], count: int, places: Indices) -> str:
    size, first = math.prod(shape), int(places[0])
    if len(places) == count:
        axes = numpy.unravel_index(places, shape)
        found = [_along(numpy.unique(axes[axis]), axis, shape) for axis in range(len(shape))]
        if where := " and ".join(filter(None, found)):
            return f"They are all {where}."
    if first > size - MOSTLY * size and count >= MOSTLY * (size - first):
        return f"The first {first:,} elements are right, and {'all' if count == size - first else 'most'} others wrong."
    return ""


def _along(indices: Indices, axis: int, shape: tuple[int, ...]) -> str:
    """Only a pattern that few wrong elements could not form by chance."""
    length, count, first, last = shape[axis], len(indices), int(indices[0]), int(indices[-1])
    name = {1: ["element"], 2: ["row", "column"]}.get(len(shape), ["position"] * len(shape))[axis]
    of_axis = f" of dimension {axis}" * (len(shape) > 2)
    if count == length:
        return ""
    if count == 1:
        which = f"the first {name}" if first == 0 else f"the last {name}" if last == length - 1 else f"{name} {first}"
        return f"in {which}{of_axis}"
    if count >= MOSTLY * (last - first + 1) and last - first + 1 < length:
        if last == length - 1:
            return f"in the last {length - first:,} {name}s{of_axis}, from {first}"
        return f"in the first {last + 1:,} {name}s{of_axis}" if first == 0 else f"in {name}s {first} to {last}{of_axis}"
    period = int(numpy.gcd.reduce(numpy.diff(indices)))
    if period > 1 and count >= max(MOSTLY * (length // period), 3):
        return f"in one {name} of every {period}{of_axis}, starting at {first}"
    return ""


def _how(got: torch.Tensor, expected: torch.Tensor) -> str:
    got, expected = got.cpu().double(), expected.cpu().double()
    if got.isnan().all():
        return "Each is NaN."
    if (got == got[0]).all():
        return f"Each is {got[0].item():.6g}."
    if (factor := _steady(got / expected)) is not None and abs(factor - 1) > STEADY:
        return f"Each is {factor:.4g} times the expected value."
    if (offset := _steady(got - expected)) is not None:
        return f"Each is off by {offset:+.4g}."
    return ""


def _steady(values: torch.Tensor) -> float | None:
    middle = values.median().item()
    return middle if math.isfinite(middle) and ((values - middle).abs() <= STEADY * abs(middle)).all() else None
