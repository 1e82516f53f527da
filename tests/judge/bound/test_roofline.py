import pytest

from agent_env.sandbox.contract.rates import MemoryLevel, Rates
from agent_env.sandbox.judge.bound.roofline import Work, bound_of

MB = 10**6
RATES = Rates(
    memory=(MemoryLevel(behind_bytes=0, bytes_per_us=5 * MB), MemoryLevel(behind_bytes=40 * MB, bytes_per_us=2 * MB)),
    flops_per_us={64: 50e6, 32: 50e6, 16: 600e6, 8: 0},
)


@pytest.mark.parametrize(
    ("work", "calls", "call_us", "limit"),
    [
        (Work(read_bytes=4096), 128, 2, "launch"),
        (Work(read_bytes=505 * MB, written_bytes=505 * MB), 1, 500, "memory"),
        (Work(read_bytes=15 * MB), 1, 3, "memory"),
        (Work(read_bytes=30 * MB), 10, 14.5, "memory"),
        (Work(weight_bytes={4: 30 * MB}), 10, 6, "memory"),
        (Work(weight_bytes={4: 240 * MB}), 10, 100, "memory"),
        (Work(read_bytes=30 * MB, flops={16: 60_000 * MB}), 1, 100, "arithmetic"),
        (Work(flops={32: 60_000 * MB}), 1, 300, "arithmetic"),
        (Work(flops={64: 5000 * MB, 8: 6000 * MB}), 1, 110, "arithmetic"),
    ],
)
def test_the_slowest_resource_sets_the_bound(work, calls, call_us, limit):
    bound = bound_of([work], RATES, "cuda", calls)
    assert (bound.call_us, bound.limit) == (pytest.approx(call_us), limit)


def test_each_shape_counts_by_its_share():
    works = [Work(share=0.25, read_bytes=810 * MB), Work(share=0.5, flops={16: 6000 * MB})]
    bound = bound_of(works, RATES, "cuda", 1)
    assert (bound.call_us, bound.memory_us, bound.limit) == (100 + 5 + 0.5, 100, "memory")
    assert (bound.bytes, bound.flops) == (202.5 * MB, 3000 * MB)


def test_with_no_rates_or_no_count_it_is_one_launch():
    assert bound_of([Work(read_bytes=500 * MB)], None, "cuda", 1).call_us == 2
    assert bound_of([], RATES, "cpu", 1).call_us == 0.5
