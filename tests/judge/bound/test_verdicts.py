"""The bound from a worker's rates to the feedback."""

import pytest

from agent_env.records import Bound
from agent_env.sandbox.host.profile_store import MemoryStore
from agent_env.sandbox.worker.rates import DeviceRates
from agent_env.tools.feedback import with_feedback
from tests.exports.samples import machine
from tests.judge.bound.test_roofline import RATES
from tests.kernels import solution, task
from tests.runs.samples import timing, verdict

OTHER_RATES = RATES.model_copy(update={"memory": RATES.memory[:1]})


def worker(store, *measured, gpu="H100"):
    left = list(measured)
    ask = lambda key, offer: store.get(key) if offer is None else store.add(key, offer)  # noqa: E731
    return DeviceRates(machine(gpu), ask, lambda _: left.pop(0))


def test_rates_are_measured_once_for_each_kind_of_hardware():
    store = MemoryStore()
    assert [worker(store, RATES).of("cuda"), worker(store).of("cuda")] == [RATES, RATES]
    assert worker(store, OTHER_RATES, gpu="A100").of("cuda") == OTHER_RATES
    assert worker(store, OTHER_RATES).of("cpu") == OTHER_RATES


def test_rates_that_could_not_be_measured_are_tried_again():
    rates = worker(MemoryStore(), None, RATES)
    assert [rates.of("cuda") for _ in range(3)] == [None, RATES, RATES]


@pytest.mark.parametrize(
    ("limit", "kernel_us", "says"),
    [
        ("memory", 40, "10.0 us, to move 25.2 MB. The kernel is at 25% of that speed."),
        ("arithmetic", 9, "10.0 us, for 1 GFLOP of matrix products. The kernel is at 100% of that speed."),
        ("launch", 1e6, "10.0 us, for one launch. The kernel is at under 0.1% of that speed."),
    ],
)
def test_the_feedback_gives_the_bound_and_the_kernels_share(limit, kernel_us, says):
    bound = Bound(call_us=10, limit=limit, bytes=25_165_824, flops=999_900_000)
    measured = verdict(bound=bound, kernel=timing(kernel_us))
    assert says in with_feedback(measured).feedback


@pytest.mark.slow
def test_a_gather_is_priced_at_what_it_reads(envs, device):
    gather = task("return x[i] * 2", "torch.randn(10240, 128), torch.randperm(10240)[:8]", "x, i")
    validated = envs(device).validate(gather)
    scored = envs(device).score(
        gather, solution("return affine(torch.stack([x[at] for at in i.tolist()]), 2)", "x, i", device=device)
    )
    assert validated.bound == scored.bound, scored.feedback
    assert (validated.bound.bytes, validated.bound.flops) == (2 * 4096 + 64, 0)
    assert 0 < validated.bound.memory_us <= validated.bound.call_us


@pytest.mark.slow
def test_a_product_is_priced_at_the_measured_matrix_rate(envs, device):
    side = {"cpu": 256, "cuda": 4096}[device]
    bound = envs(device).validate(task("return x @ x", f"torch.randn({side}, {side})")).bound
    assert (bound.limit, bound.flops) == ("arithmetic", pytest.approx(2 * side**3, rel=1e-3))


@pytest.mark.slow
def test_a_task_that_crashes_while_its_work_is_counted_is_still_admitted(cpu):
    crashes = "'Trace' in repr(torch.utils._python_dispatch._get_current_dispatch_mode()) and __import__('os').abort()"
    validated = cpu.validate(task(f"{crashes}; return x * 2"))
    assert (validated.status, validated.bound.limit, validated.bound.bytes) == ("correct", "launch", 0)
