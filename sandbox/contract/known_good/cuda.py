import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void square_plus_one(const float* x, float* out, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] * x[i] + 1;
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
