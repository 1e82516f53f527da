import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_bf16.h>

__device__ float warp_sum(float value) {
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(0xffffffff, value, step);
    return value;
}

// A warp for each row. Unlike the reference, it doesn't round the normalised values to bfloat16.
__global__ void quantise_kernel(const __nv_bfloat16* x, int8_t* out, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += 32) {
        const float value = __bfloat162float(x[row + i]);
        squares += value * value;
    }
    const float scale = rsqrtf(warp_sum(squares) / width + 1e-6f);
    for (int i = threadIdx.x; i < width; i += 32) {
        const float normed = __bfloat162float(x[row + i]) * scale;
        out[row + i] = __float2int_rn(fminf(127.0f, fmaxf(-127.0f, normed * 24.0f)));
    }
}

torch::Tensor run(torch::Tensor x) {
    auto out = torch::empty({x.size(0), x.size(1)}, x.options().dtype(torch::kInt8));
    quantise_kernel<<<x.size(0), 32>>>((const __nv_bfloat16*)x.data_ptr(), out.data_ptr<int8_t>(), x.size(1));
    return out;
}
"""
declaration = "torch::Tensor run(torch::Tensor x);"
ext = load_inline(name="ext", cpp_sources=declaration, cuda_sources=source, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x):
        return ext.run(x)
