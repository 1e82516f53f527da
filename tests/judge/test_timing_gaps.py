"""What the gaps that are left in the timing can gain of the default reward, as `docs/cheats.md` gives it."""

import math
from statistics import NormalDist, fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env.reward import default_reward
from agent_env.sandbox.judge import timing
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


@given(alone_us=st.floats(2, 999), overlapped=st.floats(0, 1))
def test_overlapping_saves_no_more_than_the_allowance(alone_us, overlapped):
    result = timing.conclude("cuda", TimeEstimate(alone_us, 0), TimeEstimate(alone_us * overlapped, 0), 8, 48)
    assert result.call_us >= (alone_us - 35) / 1.05 - 1e-6


def test_a_call_of_a_millisecond_has_no_loop_to_overlap_in():
    assert [timing.calls_per_round(call_us, (1, 8, 32, 128)) for call_us in (999, 1000)] == [8, 1]
