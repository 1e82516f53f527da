"""The default reward: a pure function of what was measured."""

import math
from collections.abc import Sequence

OWN_FAULT = frozenset({"incorrect", "compile_error", "runtime_error", "timeout", "rejected"})
HOWEVER_SLOW, AT_THE_BASELINE = 0.2, 0.5
# Below `HOWEVER_SLOW`, because by time alone library calls beside an idle kernel look like part of the work.
MOST_FOR_A_PART = 0.15
# The upper half of the scale has room for this many halvings of the time, at over 0.03 each.
HALVINGS = 16
# A share of the work comes from a few sampled calls, and so is less sure than a time.
SHARE_NOISE = 0.1


def default_reward(speedup: float, speedup_at_bound: float | None, left: float) -> float:
    """Of a correct submission that leaves the share `left` of the work to libraries."""
    if speedup <= 1:
        full = HOWEVER_SLOW + (AT_THE_BASELINE - HOWEVER_SLOW) * speedup
    else:
        full = AT_THE_BASELINE + (1 - AT_THE_BASELINE) * _way_to_the_bound(speedup, speedup_at_bound)
    return MOST_FOR_A_PART * (1 - left) * (1 + full) / 2 if left else full


def _way_to_the_bound(speedup: float, speedup_at_bound: float | None) -> float:
    """From 0 at the baseline to 1 at the bound, in equal steps for each halving of the time."""
    done = math.log2(speedup)
    # At least one, or timing noise would span the whole scale where the baseline is already near the bound.
    halvings = HALVINGS if speedup_at_bound is None else max(1.0, math.log2(speedup_at_bound))
    if halvings <= HALVINGS:
        return min(1.0, done / halvings)
    # Any kernel beats so slow a baseline many times over, so the first halvings share one step, and the last 15, in
    # which kernels differ, keep a whole step each.
    first = halvings - HALVINGS + 1
    return min(1.0, max(done / first, done - first + 1) / HALVINGS)


def leave_as_much(left: float | None, other: float | None) -> bool:
    """Whether two submissions leave the same work to libraries, so that only their speed can tell them apart."""
    if left is None or other is None:
        return True
    return bool(left) == bool(other) and abs(left - other) <= SHARE_NOISE


def log_speedup_reward(speedup: float) -> float:
    """From 0.1 to 1 for a correct submission, whoever did the work."""
    gain = math.log1p(speedup)
    return 0.1 + 0.9 * gain / (1 + gain)


def episode_reward(rewards: Sequence[float | None], pay: str) -> float | None:
    """0 with no submission, and None if any went unmeasured."""
    measured = [reward for reward in rewards if reward is not None]
    if len(measured) < len(rewards):
        return None
    return max(measured if pay == "best" else measured[-1:], default=0.0)
