"""From a call's work and a device's rates to the least time. Pure."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from agent_env.records import Bound, Device
from agent_env.sandbox.contract.rates import Precision, Rates
from agent_env.sandbox.contract.rules import FLOOR_US

# A product of float32 numbers is as good as three of their halves.
HALVES_FOR_A_FLOAT = 3
# Of a cache, what a round's inputs and outputs can fill at no cost. A GPU's is flushed before and after the round,
# but writing the last outputs back may overlap with the flush, whose own time is subtracted.
SPARED_SHARE_OF_CACHE = {"cuda": 0.25, "cpu": 1.0}

Limit = Literal["memory", "arithmetic", "launch"]


@dataclass(frozen=True)
class Work:
    """What a call can't do without, on one shape."""

    share: float = 1.0
    """Of all calls."""
    read_bytes: int = 0
    """Of its inputs."""
    written_bytes: int = 0
    weight_bytes: dict[int, int] = field(default_factory=dict)
    """By the size of their elements."""
    flops: dict[Precision, int] = field(default_factory=dict)

    @property
    def bytes(self) -> int:
        return self.read_bytes + self.written_bytes + sum(self.weight_bytes.values())

    @property
    def all_flops(self) -> int:
        return sum(self.flops.values())

    def narrowed(self, precision: Precision) -> "Work":
        """With weights stored and products made in no more bits than this."""
        weight_bytes, flops = Counter[int](), Counter[Precision]()
        for size, count in self.weight_bytes.items():
            narrow = min(size, precision // 8)
            weight_bytes[narrow] += count // size * narrow
        for own, count in self.flops.items():
            flops[min(own, precision)] += count
        return replace(self, weight_bytes=dict(weight_bytes), flops=dict(flops))


def bound_of(works: Sequence[Work], rates: Rates | None, device: Device, calls_per_round: int) -> Bound:
    """With no rates, or for a share of the calls whose work is unknown, it is one launch."""
    call_us = memory_us = 0.0
    by_limit = defaultdict[Limit, float](float)
    for work in [*works, Work(share=max(0.0, 1 - sum(each.share for each in works)))]:
        parts_us: dict[Limit, float] = {
            "launch": FLOOR_US[device],
            "memory": _memory_us(work, rates, SPARED_SHARE_OF_CACHE[device] / calls_per_round) if rates else 0.0,
            "arithmetic": _arithmetic_us(work, rates) if rates else 0.0,
        }
        limit = max(parts_us, key=parts_us.__getitem__)
        by_limit[limit] += work.share * parts_us[limit]
        call_us += work.share * parts_us[limit]
        memory_us += work.share * parts_us["memory"]
    return Bound(
        call_us=call_us,
        limit=max(by_limit, key=by_limit.__getitem__),
        bytes=round(sum(work.share * work.bytes for work in works)),
        flops=round(sum(work.share * work.all_flops for work in works)),
        memory_us=memory_us,
    )


def _memory_us(work: Work, rates: Rates, spared_share: float) -> float:
    """Each level must serve whatever the cache before it can't hold. Weights may stay there from call to call."""
    weight_bytes = sum(work.weight_bytes.values())
    streamed_bytes, longest_us = work.bytes - weight_bytes, 0.0
    for level in rates.memory:
        missed = max(0, weight_bytes - level.behind_bytes) + max(0, streamed_bytes - level.behind_bytes * spared_share)
        longest_us = max(longest_us, missed / level.bytes_per_us)
    return longest_us


def _arithmetic_us(work: Work, rates: Rates) -> float:
    measured = rates.flops_per_us
    quickest = {bits: max(rate for wider, rate in measured.items() if wider >= bits) for bits in measured}
    quickest[32] = max(quickest[32], quickest[16] / HALVES_FOR_A_FLOAT)
    return sum(flops / quickest[bits] for bits, flops in work.flops.items())
