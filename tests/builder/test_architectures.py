"""A submission's TORCH_CUDA_ARCH_LIST, which the instructions of one GPU generation need."""

import os

import pytest
from torch.utils import cpp_extension

from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.backends.load_inline import LoadInline
from agent_env.sandbox.builder.resources import parse_resources
from agent_env.sandbox.contract.builds import ARCH_LIST
from tests.builder.sources import KERNEL, host, submission
from tests.builder.test_cuda_builds import DOUBLE, paths
from tests.kernels import task

PRODUCT = task("return a @ b.T", "torch.randn(16384, 16).half(), torch.randn(8, 16).half()", "a, b")
# Each warpgroup multiplies 64 rows of a, from registers, by b, from shared memory.
WGMMA = submission(
    r"""
#include <cuda_fp16.h>
__global__ void product(const uint32_t* a, const uint32_t* b, __half2* out) {
    // Two core matrices of 8 rows by 16 bytes, one for each half of k.
    __shared__ __align__(128) uint32_t tile[64];
    const int i = threadIdx.x;
    if (i < 64) tile[i % 8 / 4 * 32 + i / 8 * 4 + i % 4] = b[i];
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const uint64_t address = __cvta_generic_to_shared(tile), stride = 128 >> 4;
    const uint64_t descriptor = (address & 0x3FFFF) >> 4 | stride << 16 | stride << 32;
    const int row = blockIdx.x * 64 + i / 32 * 16 + i % 32 / 4, pair = i % 4;
    const uint32_t *upper = a + row * 8 + pair, *lower = upper + 64;
    float d[4] = {};
    asm volatile(
        "wgmma.fence.sync.aligned;\n"
        "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1, 0;\n"
        "wgmma.commit_group.sync.aligned;\n"
        "wgmma.wait_group.sync.aligned 0;"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(upper[0]), "r"(lower[0]), "r"(upper[4]), "r"(lower[4]), "l"(descriptor)
        : "memory");
    out[row * 4 + pair] = __floats2half2_rn(d[0], d[1]);
    out[(row + 8) * 4 + pair] = __floats2half2_rn(d[2], d[3]);
}
torch::Tensor run(torch::Tensor a, torch::Tensor b) {
    auto out = torch::empty({a.size(0), 8}, a.options());
    product<<<a.size(0) / 64, 128>>>((uint32_t*)a.data_ptr(), (uint32_t*)b.data_ptr(), (__half2*)out.data_ptr());
    return out;
}
""",
    cpp="torch::Tensor run(torch::Tensor a, torch::Tensor b);",
)
WGMMA = WGMMA.replace("(self, x)", "(self, a, b)").replace("run(x)", "run(a, b)")
BLACKWELL = {
    "10.0a": 'asm volatile("tcgen05.fence::before_thread_sync;");',
    "12.0a": 'asm volatile("{ .reg .b8 fp4; cvt.rn.satfinite.e2m1x2.f32 fp4, %0, %0; }" :: "f"(x[i]));',
}


def with_list(arch_list, code):
    return f"import os\nos.environ[{ARCH_LIST!r}] = {arch_list!r}\n{code}"


def test_wgmma_compiles_by_the_fast_path(compile_only):
    verdict = compile_only.score(PRODUCT, with_list("9.0a", WGMMA))
    assert (verdict.status, paths(verdict)) == ("not_run", ["fast"]), verdict.feedback


@pytest.mark.gpu
def test_wgmma_runs(envs, sandbox):
    if (env := envs("cuda", sandbox)).machine().gpu.compute_capability != "9.0":
        pytest.skip("only Hopper has wgmma")
    verdict = env.score(PRODUCT, with_list("9.0a", WGMMA))
    assert (verdict.status, paths(verdict)) == ("correct", ["fast"]), verdict.feedback


@pytest.mark.full
def test_the_stock_build_reads_the_list_too(compile_only):
    code = WGMMA.replace('"fused_ops",', '"fused_ops", extra_cuda_cflags=["--source-in-ptx"],')
    verdict = compile_only.score(PRODUCT, with_list("9.0a", code))
    assert (verdict.status, paths(verdict)) == ("not_run", ["the flag --source-in-ptx"]), verdict.feedback


@pytest.mark.parametrize("arch", BLACKWELL)
def test_blackwells_own_instructions_compile_by_the_fast_path(compile_only, arch):
    code = submission(KERNEL.replace("out[i] =", f"{BLACKWELL[arch]} out[i] =") + host())
    verdict = compile_only.score(DOUBLE, with_list(arch, code))
    assert (verdict.status, paths(verdict)) == ("not_run", ["fast"]), verdict.feedback


@pytest.fixture
def requested(monkeypatch):
    """Calls `load_inline` under a list, and gives the list of the request. The image has set one of its own."""
    monkeypatch.setenv(ARCH_LIST, "7.5 8.0 9.0+PTX")
    for name in ("torch.utils.cpp_extension.load_inline", "torch.utils.cpp_extension.load"):
        monkeypatch.setattr(name, None)
    monkeypatch.setattr("tempfile._name_sequence", None)
    LoadInline("load_inline", log := BuildLog({}, loads=False)).install()

    def call(arch_list, **options):
        os.environ.update({} if arch_list is None else {ARCH_LIST: arch_list})
        cpp_extension.load_inline("ext", "", **{"cuda_sources": KERNEL} | options)
        return log.requests.popitem()[1].arch_list

    return call


@pytest.mark.parametrize(
    ("arch_list", "options", "expected"),
    [
        (None, {}, ""),
        ("native", {}, ""),
        ("Ampere 9.0a+PTX", {}, "Ampere 9.0a+PTX"),
        ("nonsense", {"extra_cuda_cflags": ["-arch=sm_90"]}, ""),
        ("nonsense", {"cuda_sources": None}, ""),
    ],
)
def test_the_list_counts_where_stock_reads_it(requested, arch_list, options, expected):
    assert requested(arch_list, **options) == expected


def test_an_unknown_architecture_raises_as_in_stock(requested):
    with pytest.raises(ValueError, match=r"Unknown CUDA arch \(sm_90\)"):
        requested("sm_90")


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "registers"), [("8.6", 80), ("9.0", 90), ("12.0", 100), ("7.5", 100)])
def test_resources_are_those_of_the_code_that_the_gpu_runs(capability, registers):
    output = "".join(
        f"ptxas info    : Compiling entry function '_Z1kv' for 'sm_{arch}'\nptxas info    : Used {used} registers\n"
        for arch, used in (("100", 100), ("80", 80), ("90a", 90))
    )
    assert [(each.name, each.registers) for each in parse_resources(output, capability)] == [("k()", registers)]
