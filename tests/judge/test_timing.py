from hypothesis import given
from hypothesis import strategies as st

from agent_env.reward import default_reward
from agent_env.sandbox.judge import timing
from agent_env.sandbox.judge.timing import TimeEstimate

EMPTY = TimeEstimate(330, 2)
times = st.floats(-1e3, 1e7)


def test_disturbed_rounds_do_not_move_the_time():
    assert timing.alone([430] * 4 + [9000] * 6, [], EMPTY).value_us == 100


def test_one_lucky_round_does_not_set_the_time():
    assert timing.alone([331] + [430] * 9, [], EMPTY).value_us == 100


def test_being_quick_on_one_kind_of_draw_counts_for_half():
    assert timing.alone([340] * 10, [530] * 10, EMPTY).value_us == 105


@given(alone=times, looped=times, noise=st.floats(0, 1e6))
def test_no_loop_and_no_noise_gets_a_call_below_its_floors(alone, looped, noise):
    result = timing.conclude("cuda", TimeEstimate(alone, noise), TimeEstimate(looped, noise), 8, 48)
    floor_us = (alone - timing.ALONE_ALLOWANCE_US["cuda"]) / (1 + timing.ALONE_ALLOWANCE_SHARE)
    assert result.call_us >= max(floor_us - 1e-6, timing.FLOOR_US["cuda"], looped)


@given(looped=st.floats(2, 1000), cold=st.floats(-50, 200), padding=st.floats(0.01, 100))
def test_padding_a_kernel_never_pays(looped, cold, padding):
    quick, padded = (
        timing.conclude("cuda", TimeEstimate(each + cold, 1), TimeEstimate(each, 1), 8, 48)
        for each in (looped, looped + padding)
    )
    assert padded.call_us > quick.call_us


def test_an_honest_kernel_gets_its_loop_time_and_an_overlapped_one_does_not():
    alone = TimeEstimate(145, 10)
    assert timing.conclude("cuda", alone, TimeEstimate(115, 1), 32, 48).call_us == 115
    assert timing.conclude("cuda", alone, TimeEstimate(15, 1), 32, 48).call_us == 135
    assert [timing.floor_binds("cuda", alone, TimeEstimate(looped, 1)) for looped in (115, 15)] == [False, True]


def test_a_short_kernel_may_be_twice_as_slow_alone():
    assert timing.conclude("cuda", TimeEstimate(42, 5), TimeEstimate(16, 1), 128, 1036).call_us == 16


@given(st.floats(1e-3, 1e7))
def test_the_reward_rises_with_the_speedup(speedup):
    assert 0.1 < default_reward("correct", speedup) < default_reward("correct", speedup * 1.01) < 1


def test_the_reward_tells_small_and_large_speedups_apart():
    assert default_reward("correct", 1.2) - default_reward("correct", 1.0) > 0.02
    assert default_reward("correct", 2000) - default_reward("correct", 1000) > 0.005


def test_each_shape_counts_by_how_often_it_is_drawn():
    quick, slow = (timing.conclude("cuda", TimeEstimate(each, 1), None, 1, 6) for each in (2000, 50000))
    assert timing.over_shapes([quick, slow], [0.75, 0.25]).call_us == 14000
