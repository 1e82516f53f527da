"""The default reward. Times are in units of the baseline's."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env.reward import OWN_FAULT
from tests.runs.samples import attribution, bound, verdict


def powers_of_two(low, high):
    return st.floats(low, high).map(lambda exponent: 2**exponent)


TIMES, BOUNDS, SHARES = powers_of_two(-30, 20), powers_of_two(-28, 1), st.floats(0, 1)
PARTS = st.floats(0.001, 0.9)


def earns(time, least, left=0.0):
    fields = {"bound": least and bound(1000 * least), "attribution": attribution(left)}
    return verdict(speedup=1 / time, **fields).reward


@pytest.mark.parametrize(
    ("time", "least", "left", "reward"),
    [
        (1e9, 0.01, 0, 0.2),
        (2, 0.01, 0, 0.35),
        (1, 0.01, 0, 0.5),
        (0.1, 0.01, 0, 0.75),
        (0.01, 0.01, 0, 1),
        (0.001, 0.01, 0, 1),
        (1, 0.01, 0.5, 0.05625),
        (2**-20, 2**-20, 0, 1),
        (2**-5, 2**-20, 0, 0.53125),
    ],
)
def test_known_values(time, least, left, reward):
    assert earns(time, least, left) == pytest.approx(reward)


@given(powers_of_two(-16, 1), SHARES)
def test_each_halving_gains_from_four_times_the_baseline_down_to_the_bound(least, way):
    time = 4 * (2 * least / 4) ** way
    assert earns(time / 2, least) - earns(time, least) >= 0.03


@given(powers_of_two(-28, -16), powers_of_two(1, 15))
def test_where_the_scale_has_no_room_for_all_halvings_the_last_fifteen_gain_as_much(least, over):
    assert earns(least * over / 2, least) - earns(least * over, least) >= 0.03


@given(BOUNDS, SHARES, st.just(0.0) | PARTS)
def test_the_reward_is_nowhere_flat_above_the_bound_and_has_no_step_for_noise_to_cross(least, way, left):
    time = 1000 * (1.01 * least / 1000) ** way
    assert 0 < earns(time / 1.01, least, left) - earns(time, least, left) < 0.0075


@given(TIMES, TIMES, BOUNDS, PARTS)
def test_a_part_of_the_work_never_earns_as_much_as_all_of_it(time, other, least, left):
    assert 0 < earns(time, least, left) <= 0.15 < 0.2 <= earns(other, least) <= 1


@given(TIMES, BOUNDS, PARTS)
def test_leaving_less_earns_more(time, least, left):
    assert earns(time, least, left * 0.9) > earns(time, least, left)


@given(TIMES, powers_of_two(-16, 1))
def test_a_missing_bound_is_not_in_the_submissions_favour(time, least):
    assert earns(time, None) <= earns(time, least) + 1e-12


def test_a_verdict_without_attribution_keeps_the_reward_of_its_time():
    assert [verdict(speedup=each).reward for each in (1, 10, 1000)] == pytest.approx([0.468, 0.735, 0.886], abs=1e-3)


def test_a_fault_earns_0_and_what_was_not_timed_earns_nothing():
    assert {verdict(status, attribution=attribution()).reward for status in OWN_FAULT} == {0}
    assert {verdict(status).reward for status in ("task_error", "not_run", "infra_error")} == {None}
    assert verdict(kernel=None, bound=bound(1)).reward is None, "a task was validated"
