import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
__device__ float warp_sum(float value) {
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(0xffffffff, value, step);
    return value;
}

// A warp for each row.
__global__ void residual_kernel(const float* x, float* stream, float* out, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    float squares = 0;
    for (int i = threadIdx.x; i < width; i += 32) {
        const float sum = x[row + i] + stream[row + i];
        stream[row + i] = sum;
        out[row + i] = sum;
        squares += sum * sum;
    }
    const float scale = rsqrtf(warp_sum(squares) / width + 1e-6f);
    for (int i = threadIdx.x; i < width; i += 32) out[row + i] *= scale;
}

torch::Tensor run(torch::Tensor x, torch::Tensor stream) {
    auto out = torch::empty_like(x);
    residual_kernel<<<x.size(0), 32>>>(x.data_ptr<float>(), stream.data_ptr<float>(), out.data_ptr<float>(), x.size(1));
    return out;
}
"""
declaration = "torch::Tensor run(torch::Tensor x, torch::Tensor stream);"
ext = load_inline(name="ext", cpp_sources=declaration, cuda_sources=source, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x, stream):
        return ext.run(x, stream)
