import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cute/tensor.hpp>

__global__ void square_plus_one(const float* x, float* out, int n) {
    const auto from = cute::make_tensor(cute::make_gmem_ptr(x), cute::make_shape(n));
    auto to = cute::make_tensor(cute::make_gmem_ptr(out), cute::make_shape(n));
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) to(i) = from(i) * from(i) + 1;
}

torch::Tensor run(torch::Tensor x) {
    auto out = torch::empty_like(x);
    square_plus_one<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
    return out;
}
"""
declaration = "torch::Tensor run(torch::Tensor x);"
ext = load_inline(name="known_good", cpp_sources=declaration, cuda_sources=source, functions=["run"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return ext.run(x)
