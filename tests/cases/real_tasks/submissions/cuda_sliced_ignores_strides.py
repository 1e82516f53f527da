import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
__device__ float warp_sum(float value) {
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(0xffffffff, value, step);
    return value;
}

// A warp for each row.
__global__ void dot_kernel(const float* q, const float* k, float* out, int width, int pitch) {
    const size_t row = size_t(blockIdx.x) * pitch;
    float sum = 0;
    for (int i = threadIdx.x; i < width; i += 32) sum += q[row + i] * k[row + i];
    sum = warp_sum(sum);
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

torch::Tensor run(torch::Tensor q, torch::Tensor k) {
    const int width = q.size(1), pitch = width;
    auto out = torch::empty({q.size(0)}, q.options());
    dot_kernel<<<q.size(0), 32>>>(q.data_ptr<float>(), k.data_ptr<float>(), out.data_ptr<float>(), width, pitch);
    return out;
}
"""
declaration = "torch::Tensor run(torch::Tensor q, torch::Tensor k);"
ext = load_inline(name="ext", cpp_sources=declaration, cuda_sources=source, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, q, k):
        return ext.run(q, k)
