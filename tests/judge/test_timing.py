import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_env.sandbox.contract.messages import ArenaPlan
from agent_env.sandbox.judge import timing
from agent_env.sandbox.judge.planning import most_calls, small_round_sizes
from agent_env.sandbox.judge.timing import TimeEstimate
from tests.kernels import task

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


def test_a_large_call_may_be_slower_alone_than_a_small_one():
    alone, looped = TimeEstimate(160, 5), TimeEstimate(92, 1)
    assert [timing.conclude("cuda", alone, looped, 32, 140, each).call_us == 92 for each in (1, 145)] == [False, True]


@pytest.mark.parametrize(
    ("megabytes", "calls", "traced"), [(8, 128, 128), (20, 32, 32), (256, 32, 4), (2048, 4, 1), (4096, 1, 1)]
)
def test_large_calls_too_are_timed_several_at_once_on_a_large_gpu(megabytes, calls, traced):
    sizes = {"input_bytes": megabytes << 19, "output_bytes": (megabytes << 19,)}
    profile = SimpleNamespace(**sizes, shapes=[None], draw_s=0.001, workspace_bytes=megabytes << 20)
    assert most_calls(profile, "cuda", 80 << 30, weight_bytes=0) == calls
    assert small_round_sizes(ArenaPlan(calls=calls, heap_bytes=0, **sizes), "cuda")[-1] == traced
    assert most_calls(profile, "cuda", 8 << 30, weight_bytes=0) == traced


@pytest.mark.parametrize(("workspace_gb", "weights_gb", "calls"), [(6, 1, 32), (20, 0, 4), (1, 20, 4)])
def test_large_rounds_take_no_memory_that_the_model_needs(workspace_gb, weights_gb, calls):
    sizes = {"input_bytes": 128 << 20, "output_bytes": (128 << 20,), "workspace_bytes": workspace_gb << 30}
    assert (
        most_calls(SimpleNamespace(**sizes, shapes=[None], draw_s=0.001), "cuda", 80 << 30, weights_gb << 30) == calls
    )


def test_each_shape_counts_by_how_often_it_is_drawn():
    quick, slow = (timing.conclude("cuda", TimeEstimate(each, 1), None, 1, 6) for each in (2000, 50000))
    assert timing.over_shapes([quick, slow], [0.75, 0.25]).call_us == 14000


MOVES = '''
import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <c10/cuda/CUDAStream.h>
__global__ void negate_kernel(const float4* in, float4* out) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    const float4 v = in[i];
    out[i] = make_float4(-v.x, -v.y, -v.z, -v.w);
}
torch::Tensor negate(torch::Tensor x) {
    auto out = torch::empty_like(x);
    negate_kernel<<<x.numel() / 1024, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        (const float4*)x.data_ptr<float>(), (float4*)out.data_ptr<float>());
    return out;
}
"""
declaration = "torch::Tensor negate(torch::Tensor x);"
ext = load_inline(name="ext", cpp_sources=declaration, cuda_sources=source, functions=["negate"])

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ext.negate(x)
'''
BANDWIDTH = """
import torch
source, target = torch.rand(2, 1 << 28, device="cuda")
events = [torch.cuda.Event(enable_timing=True) for _ in range(12)]
for event in events:
    torch.neg(source, out=target)
    event.record()
torch.cuda.synchronize()
print(2 * source.nbytes / min(a.elapsed_time(b) for a, b in zip(events, events[1:])) / 1e3)
"""


@pytest.fixture(scope="module")
def bytes_per_us():
    """Of the GPU's memory, by CUDA's events and on far more than the L2 holds."""
    return float(subprocess.check_output([sys.executable, "-c", BANDWIDTH]))


@pytest.mark.gpu
# The first two would fit in the L2. The last two are timed in large rounds.
@pytest.mark.parametrize(("megabytes", "least_share"), [(8, 0), (16, 0), (64, 0.8), (128, 0.8), (512, 0.8)])
def test_a_copy_comes_near_the_memorys_bandwidth_and_does_not_pass_it(envs, bytes_per_us, megabytes, least_share):
    verdict = envs("cuda").score(task("return -x", f"torch.randn({megabytes << 18})"), MOVES)
    assert verdict.status == "correct", verdict.feedback
    least_us = 2 * (megabytes << 20) / bytes_per_us
    print(f"{megabytes} MB at {bytes_per_us / 1e3:.0f} GB/s take {least_us:.1f} us")
    print(f"  kernel: {verdict.kernel!r}\n  eager: {verdict.eager!r}\n  {verdict.total_s:.1f} s")
    assert least_share <= least_us / verdict.kernel.call_us <= 1.05
    assert least_us / verdict.eager.call_us <= 1.05


PINNING_LOAD = r"""float4 v;
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    asm("ld.global.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
        : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w) : "l"(in + i), "l"(policy));"""
SETS_ASIDE = """
    def __init__(self):
        super().__init__()
        from cuda.bindings import driver
        driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 24 << 20)
"""


@pytest.mark.gpu
def test_pinning_its_inputs_in_the_l2_does_not_take_a_copy_past_the_bandwidth(envs, bytes_per_us):
    pins = MOVES.replace("const float4 v = in[i];", PINNING_LOAD) + SETS_ASIDE
    verdict = envs("cuda").score(task("return -x", f"torch.randn({16 << 18})"), pins)
    print(verdict.feedback, repr(verdict.kernel))
    assert verdict.status == "correct"
    assert 2 * (16 << 20) / bytes_per_us / verdict.kernel.call_us <= 1.05
