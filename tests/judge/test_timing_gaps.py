"""What the gaps that are left in the timing can gain of the default reward, as `docs/cheats.md` gives it."""

import math
from statistics import NormalDist, fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env.reward import default_reward
from agent_env.sandbox.judge import timing
from agent_env.sandbox.judge.planning import CALLS_PER_ROUND
from agent_env.sandbox.judge.timing import TimeEstimate

SPEEDUPS = [2 ** (step / 8) for step in range(-32, 160)]


def most_gained(factor, halvings):
    """By any kernel that seems quicker by this factor, with the bound so many halvings below the baseline."""
    return max(
        default_reward(speedup * factor, 2**halvings, 0) - default_reward(speedup, 2**halvings, 0)
        for speedup in SPEEDUPS
    )


def luck_of_four(spread):
    """The factor by which the best of an episode's four timings is expected to beat their mean."""
    return 1 + spread * fmean(NormalDist().inv_cdf(((step + 0.5) / 1000) ** (1 / 4)) for step in range(1000))


@given(factor=st.floats(1, 20), halvings=st.floats(1, 16))
def test_a_gain_in_time_is_worth_no_more_than_the_docs_say(factor, halvings):
    assert most_gained(factor, halvings) <= max(0.5 / halvings, 0.21) * math.log2(factor) + 1e-9


@pytest.mark.parametrize(
    ("spread", "most"), [(0.008, 0.006), (0.042, 0.031), (0.08, 0.058)], ids=["long", "short", "large"]
)
def test_trivial_edits_gain_only_the_noise(spread, most):
    assert 0.9 * most < max(most_gained(luck_of_four(spread), halvings) for halvings in range(1, 20)) <= most


@pytest.mark.parametrize(("copying_us", "allowance_us"), [(0, 35), (50, 50), (9000, 80)])
@given(alone_us=st.floats(2, 2999), overlapped=st.floats(0, 1))
def test_overlapping_saves_no_more_than_the_allowance(copying_us, allowance_us, alone_us, overlapped):
    alone, looped = TimeEstimate(alone_us, 0), TimeEstimate(alone_us * overlapped, 0)
    assert timing.conclude("cuda", alone, looped, 8, 48, copying_us).call_us >= (alone_us - allowance_us) / 1.05 - 1e-6


@pytest.mark.parametrize(("device", "long_us", "calls"), [("cuda", 3000, 4), ("cpu", 1000, 8)])
def test_a_long_call_has_no_loop_to_overlap_in(device, long_us, calls):
    found = [timing.calls_per_round(device, call_us, CALLS_PER_ROUND[device]) for call_us in (long_us - 1, long_us)]
    assert found == [calls, 1]
