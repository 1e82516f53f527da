import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_bf16.h>

__device__ float warp_sum(float value) {
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(0xffffffff, value, step);
    return value;
}

// A warp for each token. A lane reads back only the part of the stream that it wrote.
__global__ void norm_kernel(const __nv_bfloat16* x, const __nv_bfloat16* residual, const __nv_bfloat16* weight,
                            __nv_bfloat16* out, __nv_bfloat16* stream, int width, float eps) {
    const size_t row = size_t(blockIdx.x) * width;
    for (int i = threadIdx.x; i < width; i += 32)
        stream[row + i] = __float2bfloat16(__bfloat162float(x[row + i]) + __bfloat162float(residual[row + i]));
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += 32) {
        const float value = __bfloat162float(stream[row + i]);
        squares += value * value;
    }
    const float scale = 1.03f / sqrtf(warp_sum(squares) / width + eps);
    for (int i = threadIdx.x; i < width; i += 32)
        out[row + i] = __float2bfloat16(__bfloat162float(stream[row + i]) * scale * __bfloat162float(weight[i]));
}

std::vector<torch::Tensor> run(torch::Tensor x, torch::Tensor residual, torch::Tensor weight, double eps) {
    auto out = torch::empty_like(x), stream = torch::empty_like(x);
    norm_kernel<<<x.size(0), 32>>>((const __nv_bfloat16*)x.data_ptr(), (const __nv_bfloat16*)residual.data_ptr(),
        (const __nv_bfloat16*)weight.data_ptr(), (__nv_bfloat16*)out.data_ptr(), (__nv_bfloat16*)stream.data_ptr(),
        x.size(1), eps);
    return {out, stream};
}
"""
declaration = "std::vector<torch::Tensor> run(torch::Tensor x, torch::Tensor residual, torch::Tensor weight, double eps);"
ext = load_inline(name="ext", cpp_sources=declaration, cuda_sources=source, functions=["run"])


class ModelNew(nn.Module):
    def __init__(self, hidden_size, eps):
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter((torch.rand(hidden_size) + 0.5).bfloat16())

    def forward(self, x, residual):
        return ext.run(x, residual, self.weight, self.eps)
