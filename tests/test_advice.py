"""Advice says where a kernel's time goes, and changes no reward."""

import pytest

from agent_env import KernelEnv
from agent_env.records import Advice, KernelResources, KernelTime
from agent_env.sandbox.builder.toolchain import find_cuda_home
from agent_env.tools.feedback import with_feedback
from tests.kernels import ROOT, solution, task
from tests.runs.samples import verdict

SPILLS = """
from torch.utils.cpp_extension import load_inline
load_inline("ext", "", '''
template <int N> __global__ void crowded(float* out) {
    __shared__ float tile[256];
    float v[N];
    _Pragma("unroll") for (int i = 0; i < N; ++i) v[i] = out[i * threadIdx.x];
    tile[threadIdx.x] = v[0];
    __syncthreads();
    _Pragma("unroll") for (int i = 0; i < N; ++i) out[i] = v[N - 1 - i] * tile[i];
}
void launch() { crowded<96><<<1, 256>>>(nullptr); }
''', extra_cuda_cflags=["-maxrregcount=32"], extra_cflags=[FLAG])
class ModelNew: pass
"""


@pytest.mark.parametrize(
    ("flag", "path"), [("-O0", "fast"), pytest.param("-Werror=return-type", "stock", marks=pytest.mark.full)]
)
@pytest.mark.slow
def test_ptxas_is_heard_even_with_no_gpu(monkeypatch, flag, path):
    if not find_cuda_home():
        pytest.skip("no nvcc")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with KernelEnv(device="cuda", sandbox="local", reuse="builds", advice=True) as env:
        result = env.score("edge_dot", SPILLS.replace("FLAG", repr(flag)))
    assert (result.status, result.builds[0].path) == ("not_run", path), result.feedback
    (kernel,) = result.advice.resources
    assert (kernel.registers, kernel.shared_bytes, kernel.spill_bytes > 0) == (32, 1024, True)
    assert "- crowded<96>: 32 registers, 1024 bytes of shared memory as compiled" in result.feedback


def test_advice_is_an_option_and_its_failure_costs_nothing(envs, device):
    double, code = task("return x * 2"), solution("return affine(x, 2)", device=device)
    assert envs(device).score(double, code).advice is None
    advised = envs(device, advice=True).score(double, code)
    assert advised.advice.bytes_moved == 2 * 64 * 64 * 4
    assert [
        kernel.launches for kernel in advised.advice.times if "fill" in kernel.name.lower() or "full" in kernel.name
    ] == [1]
    shy = solution("assert not torch.autograd.profiler._is_profiler_enabled; return affine(x, 2)", device=device)
    unprofiled = envs(device, advice=True).score(double, shy)
    assert (unprofiled.status, unprofiled.advice.times) == ("correct", ())


@pytest.mark.gpu
def test_a_kernels_time_is_joined_to_its_registers(envs):
    result = envs("cuda", advice=True).score("edge_dot", (ROOT / "examples/kernels/edge_dot_cuda.py").read_text())
    assert " in 1 launch; " in result.feedback and " registers, " in result.feedback, result.feedback
    assert 0 < result.advice.bandwidth_share < 1


def test_advice_stays_short_and_plain_and_leaves_the_reward_alone():
    name = "void k<float>(float const*)"
    times = [KernelTime(name=name, launches=2, call_us=9)] + [
        KernelTime(name="\x1b\n" * 150, launches=1, call_us=1)
    ] * 99
    used = KernelResources(
        name=name.replace(" const", "const"), registers=40, shared_bytes=0, stack_bytes=8, spill_bytes=4
    )
    advised = with_feedback(verdict(advice=Advice(times=times, resources=[used], bytes_moved=2_500_000_000)))
    assert "- k<float>: 9.0 us in 2 launches; 40 registers" in advised.feedback
    assert advised.feedback.endswith("- and 94 more\nA call's inputs, parameters and outputs are 2,500.00 MB.")
    assert "\x1b" not in advised.feedback
    assert advised.reward == verdict().reward


def test_a_write_is_counted_once_whether_or_not_it_is_returned(envs):
    for forward, own_forward in (("return x.mul_(3)", "return affine(x, 3)"), ("x.mul_(3)", "x.copy_(affine(x, 3))")):
        verdict = envs(advice=True).score(task(forward), solution(own_forward))
        assert verdict.advice.bytes_moved == 2 * 64 * 64 * 4, verdict.feedback
