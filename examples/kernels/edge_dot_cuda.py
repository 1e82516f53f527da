import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void edge_dot_kernel(const int* src, const int* dst, const float* a, const float* b, float* out, int edges, int width) {
    const int edge = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (edge >= edges) return;
    float sum = 0;
    for (int f = lane; f < width; f += 32) sum += a[src[edge] * width + f] * b[dst[edge] * width + f];
    for (int step = 16; step; step >>= 1) sum += __shfl_down_sync(0xffffffff, sum, step);
    if (lane == 0) out[edge] = sum;
}

torch::Tensor edge_dot(torch::Tensor src, torch::Tensor dst, torch::Tensor a, torch::Tensor b) {
    const int edges = src.numel();
    auto out = torch::empty({edges}, a.options());
    edge_dot_kernel<<<(edges + 7) / 8, 256>>>(src.data_ptr<int>(), dst.data_ptr<int>(), a.data_ptr<float>(), b.data_ptr<float>(), out.data_ptr<float>(), edges, a.size(1));
    return out;
}
"""
declaration = "torch::Tensor edge_dot(torch::Tensor src, torch::Tensor dst, torch::Tensor a, torch::Tensor b);"
ext = load_inline(name="edge_dot", cpp_sources=declaration, cuda_sources=source, functions=["edge_dot"])


class ModelNew(torch.nn.Module):
    def forward(self, src, dst, a, b):
        return ext.edge_dot(src, dst, a, b)
