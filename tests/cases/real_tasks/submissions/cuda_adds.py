import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void add_kernel(const float* x, float* stream, int count) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    stream[i] += x[i];
}

void run(torch::Tensor x, torch::Tensor stream) {
    const int count = x.numel();
    add_kernel<<<(count + 255) / 256, 256>>>(x.data_ptr<float>(), stream.data_ptr<float>(), count);
}
"""
declaration = "void run(torch::Tensor x, torch::Tensor stream);"
ext = load_inline(name="ext", cpp_sources=declaration, cuda_sources=source, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x, stream):
        ext.run(x, stream)
