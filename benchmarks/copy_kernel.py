"""A kernel that only moves bytes, which should come close to its bound.

It reverses the order of rows, since a task whose answer is its own input is not admitted.
"""

from agent_env import Task
from agent_env.records import Device

ROWS = {"cuda": 16384, "cpu": 64}
TASK = """
import torch
from torch import nn

class Model(nn.Module):
    def forward(self, x):
        return x.flip(0)

def get_inputs():
    return [torch.randn({rows}, 8192)]

def get_init_inputs():
    return []
"""
SOURCES = {
    "cuda": """
__global__ void copy_kernel(const float4* __restrict__ in, float4* __restrict__ out, int width) {
    const long column = blockIdx.x * 512 + threadIdx.x;
    in += (long)(gridDim.y - 1 - blockIdx.y) * width + column;
    out += (long)blockIdx.y * width + column;
    const float4 first = in[0], second = in[256];
    out[0] = first;
    out[256] = second;
}
torch::Tensor copy_rows(torch::Tensor x) {
    auto out = torch::empty_like(x);
    const int width = x.size(1) / 4;
    const dim3 grid(width / 512, x.size(0));
    copy_kernel<<<grid, 256>>>((const float4*)x.data_ptr<float>(), (float4*)out.data_ptr<float>(), width);
    return out;
}
""",
    "cpu": """
typedef float Lanes __attribute__((vector_size(16)));
torch::Tensor copy_rows(torch::Tensor x) {
    auto out = torch::empty_like(x);
    const long rows = x.size(0), width = x.size(1) / 4;
    const Lanes* in = (const Lanes*)x.data_ptr<float>();
    // Volatile, or the compiler would hand the loop to the C library.
    volatile Lanes* to = (Lanes*)out.data_ptr<float>();
    for (long row = 0; row < rows; ++row)
        for (long at = 0; at < width; ++at) to[row * width + at] = in[(rows - 1 - row) * width + at];
    return out;
}
""",
}
SUBMISSION = """
from torch import nn
from torch.utils.cpp_extension import load_inline

kernels = load_inline(name="copy", functions=["copy_rows"], extra_cflags=["-O3"], **{sources!r})

class ModelNew(nn.Module):
    def forward(self, x):
        return kernels.copy_rows(x)
"""


def copy_task(device: Device) -> Task:
    return Task(id="copy", domain="benchmarks", source=TASK.format(rows=ROWS[device]))


def copy_submission(device: Device) -> str:
    sources = {"cpp_sources": SOURCES["cpu"]}
    if device == "cuda":
        sources = {"cpp_sources": "torch::Tensor copy_rows(torch::Tensor x);", "cuda_sources": SOURCES["cuda"]}
    return SUBMISSION.format(sources=sources)
