"""Chooses a draft's numbers, so that the least time of a call on an H100 is worth timing. Pure."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from agent_env.generation.dims import DIMS, SCALED, elements
from agent_env.generation.draft import BYTES, DeadEnd, Draft, Value

# The data sheet's rates for an H100 SXM. No kernel reaches them, so the times that follow are never too long.
BYTES_PER_US, HALF_FLOPS_PER_US = 3.35e6, 989e6
# As in the judge's bound, a float32 product costs three in half precision.
FLOPS_PER_US = {"float16": HALF_FLOPS_PER_US, "bfloat16": HALF_FLOPS_PER_US, "float32": HALF_FLOPS_PER_US / 3}
# A good kernel takes up to several times its bound, and must stay between 50 us and 5 ms.
LEAST_US, MOST_US = 70.0, 600.0
# Of a 24 GB card, less what CUDA's contexts and the judge's pools take.
CARD_BYTES = 20e9
ODD_SHARE = 0.3

Numbers = dict[str, int]


class WorkEstimate(NamedTuple):
    bytes: float
    flops: float
    memory_us: float
    arithmetic_us: float

    @property
    def us(self) -> float:
        return max(self.memory_us, self.arithmetic_us)


def estimate(d: Draft, numbers: Mapping[str, int]) -> WorkEstimate:
    moved = d.needed_share * sum(size.at(numbers) * each for size, each in d.moved)
    flops = d.needed_share * sum(2 * size.at(numbers) * share for size, share in d.products)
    return WorkEstimate(moved, flops, moved / BYTES_PER_US, flops / FLOPS_PER_US[d.dtype])


def default_numbers(d: Draft) -> Numbers:
    [scaled] = [name for name in d.multiples if name in SCALED]
    is_odd, numbers = d.rng.random() < ODD_SHARE, {}
    for name in d.multiples:
        if name != scaled:
            value = d.rng.choice(DIMS[name].odd if is_odd and d.vary(True, True, False) else DIMS[name].usual)
            if value > (limit := d.limits.get(name, value)):
                value = d.rng.randint(limit // 2, limit) if is_odd else limit
            numbers[name] = _rounded_up(value, d.multiples[name])
    wanted_us = LEAST_US * (MOST_US / LEAST_US) ** d.rng.random()
    for target_us in (wanted_us, math.sqrt(wanted_us * LEAST_US), LEAST_US):
        count = _least_count(d, numbers, scaled, target_us)
        # People choose round numbers, unless the data chooses for them.
        numbers[scaled] = count | 1 if is_odd else _rounded_up(count, 1 << max(0, count.bit_length() - 3))
        if estimate(d, numbers).us <= MOST_US and _memory_needed(d, numbers) <= CARD_BYTES:
            return {name: numbers[name] for name in d.multiples}
    raise DeadEnd


def small_numbers(d: Draft) -> Numbers:
    return {
        name: _rounded_up(d.rng.choice(SCALED.get(name) or DIMS[name].small), multiple)
        for name, multiple in d.multiples.items()
    }


def _least_count(d: Draft, numbers: Numbers, scaled: str, target_us: float) -> int:
    """Both kinds of work are linear in it."""
    none, one = (estimate(d, numbers | {scaled: count}) for count in (0, 1))
    times = ((none.memory_us, one.memory_us), (none.arithmetic_us, one.arithmetic_us))
    return max(2, math.ceil(min((target_us - fixed) / (first - fixed) for fixed, first in times if first > fixed)))


def _memory_needed(d: Draft, numbers: Numbers) -> float:
    """The judge keeps copies of inputs and outputs, and runs the reference in float64 too."""

    def bytes_of(values: list[tuple[Value, str]]) -> float:
        return sum(elements(value.shape).at(numbers) * BYTES[value.dtype] for value, _ in values)

    named = [size.at(numbers) for size in d.temporaries]
    # One expression holds up to three values of its own.
    working = 4 * (sum(named) + 3 * max(named, default=0))
    weights = 4 * sum(size.at(numbers) for size in d.weights)
    return 5 * bytes_of(d.inputs) + 3 * weights + 5 * bytes_of(d.outputs) + 2 * working


def _rounded_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
