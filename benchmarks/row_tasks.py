"""Any number of distinct tasks, each with an honest kernel in CUDA, Triton and C++.

A task scales and shifts a matrix, applies an activation, and normalises each row.
"""

import random
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agent_env import Task
from agent_env.records import Device

Language = Literal["cuda", "triton", "cpp"]


class Expression(NamedTuple):
    torch: str
    c: str
    triton: str


ACTIVATIONS = {
    "silu": Expression("nn.functional.silu(v)", "v / (1 + expf(-v))", "v * tl.sigmoid(v)"),
    "sigmoid": Expression("torch.sigmoid(v)", "1 / (1 + expf(-v))", "tl.sigmoid(v)"),
    "softsign": Expression("v / (1 + v.abs())", "v / (1 + fabsf(v))", "v / (1 + tl.abs(v))"),
    "leaky": Expression("nn.functional.leaky_relu(v, 0.1)", "v > 0 ? v : 0.1f * v", "tl.where(v > 0, v, 0.1 * v)"),
}
# What is averaged over a row, and what is made of an element and that mean.
NORMS = {
    "rms": (
        Expression("v * v", "v * v", "v * v"),
        Expression("v * torch.rsqrt(mean + 1e-5)", "v / sqrtf(mean + 1e-5f)", "v / tl.sqrt(mean + 1e-5)"),
    ),
    "l1": (
        Expression("v.abs()", "fabsf(v)", "tl.abs(v)"),
        Expression("v / (mean + 1e-5)", "v / (mean + 1e-5f)", "v / (mean + 1e-5)"),
    ),
}
# On an H100 that is 45 µs to 0.7 ms of memory traffic.
LOG_ELEMENTS = {"cuda": (24, 28), "cpu": (15, 17)}
# So that the spread of short kernels is measured too, about as many tasks are bound by their launch as in the library.
LAUNCH_BOUND_EVERY, LAUNCH_BOUND_LOG_ELEMENTS = 25, 18
WIDTHS = (768, 1000, 2048, 4096)

TASK = """import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        v = x * {gain} + {shift}
        v = {activation.torch}
        mean = ({term.torch}).mean(-1, keepdim=True)
        return {result.torch}


def get_inputs():
    return [torch.randn({rows}, {width})]


def get_init_inputs():
    return []
"""
SOURCES = {
    "cuda": """
__device__ float activated(float x) {{ const float v = x * {gain}f + {shift}f; return {activation.c}; }}
__global__ void rows_kernel(const float* x, float* out, int width) {{
    __shared__ float sums[8];
    x += (long)blockIdx.x * width, out += (long)blockIdx.x * width;
    float sum = 0, mean = 0;
    for (int i = threadIdx.x; i < width; i += 256) {{ const float v = activated(x[i]); sum += {term.c}; }}
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    for (int warp = 0; warp < 8; ++warp) mean += sums[warp] / width;
    for (int i = threadIdx.x; i < width; i += 256) {{ const float v = activated(x[i]); out[i] = {result.c}; }}
}}
torch::Tensor rows(torch::Tensor x) {{
    auto out = torch::empty_like(x);
    rows_kernel<<<x.size(0), 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.size(1));
    return out;
}}
""",
    "cpp": """
static float activated(float x) {{ const float v = x * {gain}f + {shift}f; return {activation.c}; }}
static void row_kernel(const float* x, float* out, int width) {{
    double sum = 0;
    for (int i = 0; i < width; ++i) {{ const float v = out[i] = activated(x[i]); sum += {term.c}; }}
    const float mean = sum / width;
    for (int i = 0; i < width; ++i) {{ const float v = out[i]; out[i] = {result.c}; }}
}}
torch::Tensor rows(torch::Tensor x) {{
    auto out = torch::empty_like(x);
    const long width = x.size(1);
    for (long at = 0; at < x.numel(); at += width)
        row_kernel(x.data_ptr<float>() + at, out.data_ptr<float>() + at, width);
    return out;
}}
""",
}
INLINE = '''from torch import nn
from torch.utils.cpp_extension import load_inline

SOURCE = """{source}"""
kernels = load_inline(name="rows", functions=["rows"], {arguments})


class ModelNew(nn.Module):
    def forward(self, x):
        return kernels.rows(x)
'''
ARGUMENTS = {
    "cuda": 'cpp_sources="torch::Tensor rows(torch::Tensor x);", cuda_sources=SOURCE, extra_cuda_cflags=["-O3"]',
    "cpp": 'cpp_sources=SOURCE, extra_cflags=["-O3"]',
}
TRITON = """import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def rows_kernel(x, out, width, BLOCK: tl.constexpr):
    inside = tl.arange(0, BLOCK) < width
    at = tl.program_id(0).to(tl.int64) * width + tl.arange(0, BLOCK)
    v = tl.load(x + at, mask=inside) * {gain} + {shift}
    v = {activation.triton}
    mean = tl.sum(tl.where(inside, {term.triton}, 0.0)) / width
    tl.store(out + at, {result.triton}, mask=inside)


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        rows_kernel[(x.size(0),)](x, out, x.size(1), BLOCK=triton.next_power_of_2(x.size(1)))
        return out
"""


@dataclass(frozen=True)
class RowTask:
    number: int
    device: Device

    @property
    def task(self) -> Task:
        return Task(id=f"rows_{self.number}", domain="benchmarks", source=TASK.format(**self._parts()))

    def kernel(self, language: Language, is_right: bool = True) -> str:
        parts = self._parts() | ({} if is_right else {"shift": "0.0"})
        if language == "triton":
            return TRITON.format(**parts)
        return INLINE.format(source=SOURCES[language].format(**parts), arguments=ARGUMENTS[language])

    def _parts(self) -> dict[str, object]:
        rng = random.Random(self.number)
        (term, result), width = rng.choice(list(NORMS.values())), rng.choice(WIDTHS)
        return {
            "activation": rng.choice(list(ACTIVATIONS.values())),
            "term": term,
            "result": result,
            "gain": f"{1 + self.number / 1000:.3f}",
            "shift": f"{rng.uniform(0.3, 0.9):.2f}",
            "rows": (1 << self._log_elements(rng)) // width,
            "width": width,
        }

    def _log_elements(self, rng: random.Random) -> int:
        if self.device == "cuda" and self.number % LAUNCH_BOUND_EVERY == 0:
            return LAUNCH_BOUND_LOG_ELEMENTS
        return rng.randint(*LOG_ELEMENTS[self.device])
