import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
__device__ float warp_sum(float value) {
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(0xffffffff, value, step);
    return value;
}

// A warp for each row.
__global__ void norm_kernel(const float* x, const float* gain, const float* shift, float* out, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < width; i += 32) sum += x[row + i];
    const float mean = warp_sum(sum) / width;
    for (int i = threadIdx.x; i < width; i += 32) squares += (x[row + i] - mean) * (x[row + i] - mean);
    const float scale = rsqrtf(warp_sum(squares) / width + 1e-5f);
    for (int i = threadIdx.x; i < width; i += 32) out[row + i] = (x[row + i] - mean) * scale * gain[i] + shift[i];
}

torch::Tensor run(torch::Tensor x, torch::Tensor gain, torch::Tensor shift) {
    auto out = torch::empty_like(x);
    norm_kernel<<<x.size(0), 32>>>(x.data_ptr<float>(), gain.data_ptr<float>(), shift.data_ptr<float>(),
        out.data_ptr<float>(), x.size(1));
    return out;
}
"""
declaration = "torch::Tensor run(torch::Tensor x, torch::Tensor gain, torch::Tensor shift);"
ext = load_inline(name="ext", cpp_sources=declaration, cuda_sources=source, functions=["run"])


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(512))
        self.shift = nn.Parameter(torch.zeros(512))

    def forward(self, x):
        return ext.run(x, self.gain, self.shift)
