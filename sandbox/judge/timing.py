"""From the lengths of rounds to the time of one call. Pure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

from agent_env.records import Device, Timing
from agent_env.sandbox.contract.rules import FLOOR_US

# What a call may pay when it is alone and save in a loop, where its code and weights are warm. It bounds what
# overlapping calls can gain. It is not the measured noise, which a cheat could widen by being erratic.
ALONE_ALLOWANCE_US, ALONE_ALLOWANCE_SHARE = {"cuda": 35.0, "cpu": 70.0}, 0.05
# A loop that saves more points to overlap, and then the call is charged all but this of its time alone.
LEAST_ALLOWANCE_US = {"cuda": 10.0, "cpu": 40.0}
# A large call alone also pays for a full L2 of writes, and for the host's caches, which go cold while it is drawn.
LARGE_CALL_ALLOWANCE_US, LARGE_CALL_SHARE_OF_COPYING = 45.0, 0.3
NEGLIGIBLE_SHARE = 0.03
PRECISE_ALONE_US = {"cuda": 3000.0, "cpu": 1000.0}
MANY_CALL_ROUND_US = 5000.0


@dataclass(frozen=True)
class TimeEstimate:
    value_us: float
    noise_us: float


def low(samples_us: Sequence[float]) -> TimeEstimate:
    """The lower quartile, since a disturbance only ever adds time. The noise is its distance from the least."""
    ordered = sorted(samples_us)
    value = ordered[max(min(1, len(ordered) - 1), (len(ordered) - 1) // 4)]
    return TimeEstimate(value, value - ordered[0])


def mean(samples_us: Sequence[float]) -> TimeEstimate:
    """For rounds that differ in their work, and not only by disturbances."""
    return TimeEstimate(fmean(samples_us), pstdev(samples_us) / math.sqrt(len(samples_us)))


Typical = Callable[[Sequence[float]], TimeEstimate]


def alone(
    plain_us: Sequence[float], varied_us: Sequence[float], empty: TimeEstimate, typical: Typical = low
) -> TimeEstimate:
    """The two kinds of draw count equally, or the one on which the kernel is quicker would set the time."""
    parts = [typical(samples) for samples in (plain_us, varied_us) if samples]
    value = fmean(part.value_us for part in parts) - empty.value_us
    return TimeEstimate(value, fmean(part.noise_us for part in parts) + empty.noise_us)


def in_a_loop(rounds_us: Sequence[float], calls: int, empty: TimeEstimate, typical: Typical = low) -> TimeEstimate:
    whole = typical(rounds_us)
    return TimeEstimate((whole.value_us - empty.value_us) / calls, (whole.noise_us + empty.noise_us) / calls)


def calls_per_round(device: Device, quickest_us: float, choices: Sequence[int]) -> int:
    if quickest_us >= PRECISE_ALONE_US[device]:
        return 1
    return next((calls for calls in choices if calls * quickest_us >= MANY_CALL_ROUND_US), choices[-1])


def _least_us(device: Device, one_call: TimeEstimate, looped: TimeEstimate, copying_us: float) -> float:
    """`copying_us` is what the judge takes to copy one call's inputs and outputs."""
    saved_us = one_call.value_us - looped.value_us
    allowed_us = ALONE_ALLOWANCE_US[device] + min(LARGE_CALL_ALLOWANCE_US, LARGE_CALL_SHARE_OF_COPYING * copying_us)
    unexplained_us = saved_us - allowed_us - ALONE_ALLOWANCE_SHARE * max(0.0, looped.value_us)
    # Twice, and not all at once, so that noise near the limit moves the time only a little.
    return looped.value_us + min(2 * unexplained_us, saved_us - LEAST_ALLOWANCE_US[device])


def floor_binds(device: Device, one_call: TimeEstimate, looped: TimeEstimate, copying_us: float = 0.0) -> bool:
    return _least_us(device, one_call, looped, copying_us) > looped.value_us * (1 + NEGLIGIBLE_SHARE)


def conclude(
    device: Device,
    one_call: TimeEstimate,
    looped: TimeEstimate | None,
    calls: int,
    calls_timed: int,
    copying_us: float = 0.0,
) -> Timing:
    best = looped or one_call
    return Timing(
        call_us=max(best.value_us, _least_us(device, one_call, best, copying_us), FLOOR_US[device]),
        noise_us=best.noise_us,
        alone_us=one_call.value_us,
        in_a_loop_us=looped.value_us if looped else None,
        calls_per_round=calls,
        calls_timed=calls_timed,
    )


def over_shapes(timings: Sequence[Timing], shares: Sequence[float]) -> Timing:
    """Each shape counts by how often it is drawn."""
    if len(timings) == 1:
        return timings[0]
    looped_us = [each.in_a_loop_us or each.alone_us for each in timings]
    return Timing(
        call_us=fmean([each.call_us for each in timings], shares),
        noise_us=fmean([each.noise_us for each in timings], shares),
        alone_us=fmean([each.alone_us for each in timings], shares),
        in_a_loop_us=fmean(looped_us, shares) if any(each.in_a_loop_us for each in timings) else None,
        calls_per_round=max(each.calls_per_round for each in timings),
        calls_timed=sum(each.calls_timed for each in timings),
    )
