"""Kernels for `x * x + 1` on a large input, each with one flaw."""

from tests.kernels import task

TASK = task("return x * x + 1", "torch.randn(4096, 4096)")
FILE = '''
import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void flawed(const float* x, float* out, int n) {{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    {body}
}}

torch::Tensor run(torch::Tensor input) {{
    auto output = torch::empty_like(input);
    const float* x = input.data_ptr<float>();
    float* out = output.data_ptr<float>();
    const int n = input.numel();
    {launch}
    return output;
}}
"""
declaration = "torch::Tensor run(torch::Tensor input);"
ext = load_inline("flawed", declaration, source, functions=["run"], extra_cuda_cflags={flags})

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ext.run(x)
'''


def kernel(body="out[i] = x[i] * x[i] + 1;", launch="flawed<<<n / 256, 256>>>(x, out, n);", flags=()):
    return FILE.format(body=body, launch=launch, flags=list(flags))


SOUND = kernel()
FLAWED = {
    "uncoalesced": kernel("const int at = i % 4096 * 4096 + i / 4096; out[at] = x[at] * x[at] + 1;"),
    "bank_conflicts": kernel(
        """__shared__ volatile float tile[256 * 32];
    tile[threadIdx.x * 32] = x[i];
    out[i] = tile[threadIdx.x * 32] * tile[threadIdx.x * 32] + 1;"""
    ),
    "spills": kernel(
        """float v[128];
    _Pragma("unroll") for (int k = 0; k < 128; ++k) v[k] = x[i + k * (n / 128)];
    __syncthreads();
    _Pragma("unroll") for (int k = 127; k >= 0; --k) out[i + k * (n / 128)] = v[k] * v[k] + 1;""",
        "flawed<<<n / 128 / 256, 256>>>(x, out, n);",
        ["-maxrregcount=32"],
    ),
    # Each block takes shared memory that it never uses, so that few fit on an SM.
    "occupancy": kernel(launch="flawed<<<n / 64, 64, 48000>>>(x, out, n);"),
    "launches": kernel(launch="for (int at = 0; at < n; at += 65536) flawed<<<256, 256>>>(x + at, out + at, n);"),
}
