"""The default reward: a pure function of what was measured."""

import math
from collections.abc import Sequence

OWN_FAULT = frozenset({"incorrect", "compile_error", "runtime_error", "timeout", "rejected"})


def default_reward(status: str, speedup: float | None) -> float | None:
    """0 for the submission's own fault, None where nothing was measured, else 0.1 to 1."""
    if status in OWN_FAULT:
        return 0.0
    if speedup is None:
        return None
    # Logarithmic, because a reference that loops in Python is beaten a thousandfold and 2,000 must still beat 1,000.
    gain = math.log1p(speedup)
    return 0.1 + 0.9 * gain / (1 + gain)


def episode_reward(rewards: Sequence[float | None], pay: str) -> float | None:
    """0 with no submission, and None if any went unmeasured."""
    measured = [reward for reward in rewards if reward is not None]
    if len(measured) < len(rewards):
        return None
    return max(measured if pay == "best" else measured[-1:], default=0.0)
