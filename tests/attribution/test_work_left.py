"""The decision on how much work is left to libraries, on accounts that are written out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env.records import Bound
from agent_env.sandbox.attribution.account import SAMPLED_NAMES
from agent_env.sandbox.attribution.work_left import (
    TaskWork,
    attribute,
    free_work_could_answer,
    mean_of,
    pooled,
    python_could_answer,
    python_is_near_its_allowance,
)
from agent_env.sandbox.contract.accounts import Account, Cost

MB = 1 << 20
BOUND = Bound(call_us=20, memory_us=20, limit="memory", bytes=64 * MB, flops=0)


def op(name, us, size=64 * MB, kind="library", count=1):
    return Cost(kind=kind, name=name, us=us, count=count, bytes_each=size)


def own(us, count=1):
    return op("", us, None, "own", count)


def account(*costs, **figures):
    return Account(costs=costs, **{"launches": sum(cost.count for cost in costs)} | figures)


CONV, BIAS, RELU = op("convolution", 1000, kind="convolution"), op("add", 100), op("relu", 100)
PRODUCT, COPY = op("mm", 500, kind="matrix product"), op("clone", 50, kind="copy")
EPILOGUE = TaskWork(account(CONV, BIAS, RELU), BOUND)


def left(task, *costs, **figures):
    return attribute(account(*costs, **figures), task, 1e9).left


@pytest.mark.parametrize(
    "costs",
    [
        [own(5000)],
        [CONV, own(60)],
        [CONV, COPY, op("zeros", 30, kind="fill"), own(60)],
        [CONV, own(60), op("sum", 5, 4096)],
        [op("convolution", 1500, None, "convolution"), own(60)],
        [op("convolution", 9000, kind="convolution"), own(60)],
        [CONV, own(60), op("kernels", 3, None)],
    ],
    ids=["pure", "hybrid", "copies", "a last sum", "cuDNN itself", "a disturbed primitive", "a last sum in a graph"],
)
def test_next_to_none_is_left(costs):
    assert left(EPILOGUE, *costs) == 0


def test_a_part_counts_by_the_references_times():
    assert left(EPILOGUE, CONV, RELU, own(60)) == pytest.approx(0.5)
    assert left(EPILOGUE, BIAS, RELU, own(4000)) == pytest.approx(200 / 1200)


def test_a_quick_kernel_that_replaces_a_tenth_is_not_rejected():
    task = TaskWork(account(op("sort", 9000), op("cumsum", 1100)), BOUND)
    assert left(task, op("sort", 9000), own(130)) < 0.9
    small = TaskWork(account(op("native_batch_norm", 20), op("add", 2), op("sigmoid", 2)), BOUND)
    assert left(small, op("native_batch_norm", 20), own(1.4)) < 0.9


@given(padding_us=st.floats(0, 1e6), launches=st.integers(1, 1000), noise=st.floats(0.3, 3))
def test_neither_padding_nor_noise_makes_the_reference_count(padding_us, launches, noise):
    same = [op(cost.name, cost.us * noise, kind=cost.kind) for cost in (CONV, BIAS, RELU)]
    assert left(EPILOGUE, *same, own(padding_us, launches)) == 1


@given(padding_us=st.floats(0, 1e6), rewrite_us=st.floats(20, 1e4))
def test_padding_never_lifts_a_rewrite_to_the_top_row(padding_us, rewrite_us):
    looping = TaskWork(account(op("mul", 1e5, 64 << 10, count=10_000)), BOUND)
    assert left(looping, op("index_add", rewrite_us), own(padding_us)) > 0
    assert left(looping, op("index_add", rewrite_us), own(1.5)) > 0.9


def test_many_small_operators_are_not_small_together():
    assert left(EPILOGUE, CONV, op("relu", 300, 4096, count=16_384), own(60)) > 0.5


def test_a_primitive_is_free_only_beside_other_work_and_only_the_references():
    assert left(TaskWork(account(PRODUCT, COPY), BOUND), PRODUCT, own(500)) == 1
    assert left(TaskWork(account(PRODUCT, COPY), BOUND), COPY, own(500)) == 0
    assert left(TaskWork(account(COPY), BOUND), COPY, own(500)) == 1
    assert left(TaskWork(account(BIAS, RELU), BOUND), PRODUCT, own(500)) > 0
    assert left(EPILOGUE, op("convolution", 9000, kind="convolution", count=9), own(60)) > 0.9


def test_what_is_free_is_listed():
    assert attribute(account(own(1)), EPILOGUE, 1).free == ("fill", "copy", "matrix product", "convolution")
    assert attribute(account(own(1)), TaskWork(account(COPY), BOUND), 1).free == ("fill",)


def test_unexplained_time_leaves_everything():
    assert left(EPILOGUE, own(500), op("untraced", 0.1, None, "unexplained")) == 1


@pytest.mark.parametrize(
    ("python_us", "sample_us", "is_near"), [(400, 50, True), (150, 50, True), (400, 2, False), (20, 50, False)]
)
def test_more_calls_are_traced_while_the_samples_leave_pythons_time_in_doubt(python_us, sample_us, is_near):
    traced = account(op("Python", python_us, None, "overhead"), launches=0, sample_us=sample_us)
    assert python_is_near_its_allowance(traced, EPILOGUE) == is_near


def test_python_may_launch_but_not_compute():
    python = op("Python", 1500, None, "overhead")
    assert left(EPILOGUE, own(60), python, launches=1) == 0
    assert left(EPILOGUE, own(60), python, op("resolve_conj", 1, kind="readout"), launches=1) > 0.5
    assert left(EPILOGUE, own(60), op("Python", 90_000, None, "overhead"), launches=1) > 0.9
    assert left(EPILOGUE, own(3000), op("Python", 20_000, None, "overhead"), launches=0) == 0
    assert left(EPILOGUE, op("Python", 600, None, "overhead"), launches=0) == 1


@pytest.mark.parametrize("whole", [op("_cudnn_rnn", 900), op("scaled_dot_product_attention", 900, kind="attention")])
def test_an_operator_that_is_made_of_products_may_be_taken_apart(whole):
    assert left(TaskWork(account(whole), BOUND), PRODUCT, own(60)) == 0
    assert left(TaskWork(account(whole), BOUND), whole, own(60)) == 1
    assert left(TaskWork(account(CONV), BOUND), PRODUCT, own(60)) > 0


def test_a_stray_sample_is_no_library_work_and_several_are():
    assert left(EPILOGUE, own(60), op("NumPy", 50, None, "sampled"), sample_us=50) == 0
    assert left(EPILOGUE, own(60), op("NumPy", 50, None, "sampled"), sample_us=5) > 0


def test_arithmetic_on_shapes_may_take_some_microseconds_and_hidden_operators_may_not():
    loops = op(SAMPLED_NAMES["torch"], 9, None, "sampled")
    assert left(EPILOGUE, own(1), op("NumPy", 9, None, "sampled"), sample_us=0.5) == 0
    assert left(EPILOGUE, own(1), loops, sample_us=0.5) > 0.5
    assert left(EPILOGUE, own(1), loops, sample_us=5) == 0


def test_the_operators_are_named_longest_first_and_add_up_to_no_more_than_the_call():
    attribution = attribute(account(op("add", 100), op("sum", 300), own(400)), EPILOGUE, 400)
    assert [(each.name, each.call_us) for each in attribution.operators] == [("sum", 150), ("add", 50)]
    assert attribution.own_us + attribution.library_us == 400


def test_only_primitives_and_long_copies_could_answer_without_a_kernel():
    assert free_work_could_answer(account(CONV), EPILOGUE) and free_work_could_answer(account(COPY), EPILOGUE)
    assert not free_work_could_answer(account(op("clone", 1, kind="copy"), op("zeros", 99, kind="fill")), EPILOGUE)


def test_shapes_count_by_their_share():
    (cost,) = mean_of([account(own(10)), account(own(50))], [3, 1]).costs
    assert (cost.us, cost.count) == (20, 1)


def test_each_sample_of_pooled_rounds_counts_alike():
    missed = account(own(1000), sample_us=1000, ticks=1)
    seen = account(own(600), op("NumPy", 400, None, "sampled", 2), sample_us=200, ticks=5)
    both = pooled([missed, seen])
    assert (both.ticks, both.sample_us) == (6, pytest.approx(1000 / 6))
    assert [cost.us for cost in both.costs] == pytest.approx([4000 / 6, 2000 / 6])


@pytest.mark.parametrize(
    ("other", "own_us", "launches", "could"),
    [
        (op("Python", 150, None, "overhead"), 1, 0, True),
        (op("Python", 150, None, "overhead"), 500, 0, False),
        (op("Python", 150, None, "overhead"), 1, 1, False),
        (op("Python", 20, None, "overhead"), 0, 0, False),
        (op("NumPy", 2, None, "sampled"), 500, 0, True),
        (op(SAMPLED_NAMES["operator"], 2, None, "sampled"), 1, 0, False),
    ],
)
def test_python_could_answer_on_the_cpu_if_it_outlasts_the_kernel_or_calls_a_package(other, own_us, launches, could):
    assert python_could_answer(account(other, own(own_us), launches=launches)) == could
