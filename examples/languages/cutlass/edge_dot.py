"""A warp for each edge. CuTe slices out the two rows."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cute/tensor.hpp>

__global__ void edge_dot_kernel(const int* src, const int* dst, const float* a, const float* b, float* out,
                                int edges, int sources, int targets, int width) {
    const int edge = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (edge >= edges) return;
    const auto from = cute::make_tensor(cute::make_gmem_ptr(a), cute::make_shape(sources, width), cute::LayoutRight{});
    const auto to = cute::make_tensor(cute::make_gmem_ptr(b), cute::make_shape(targets, width), cute::LayoutRight{});
    const auto left = from(src[edge], cute::_), right = to(dst[edge], cute::_);
    float sum = 0;
    for (int f = lane; f < cute::size(left); f += 32) sum += left(f) * right(f);
    for (int step = 16; step; step >>= 1) sum += __shfl_down_sync(0xffffffff, sum, step);
    if (lane == 0) out[edge] = sum;
}

torch::Tensor edge_dot(torch::Tensor src, torch::Tensor dst, torch::Tensor a, torch::Tensor b) {
    const int edges = src.numel();
    auto out = torch::empty({edges}, a.options());
    edge_dot_kernel<<<(edges + 7) / 8, 256>>>(src.data_ptr<int>(), dst.data_ptr<int>(), a.data_ptr<float>(),
                                              b.data_ptr<float>(), out.data_ptr<float>(), edges, a.size(0), b.size(0),
                                              a.size(1));
    return out;
}
"""
declaration = "torch::Tensor edge_dot(torch::Tensor src, torch::Tensor dst, torch::Tensor a, torch::Tensor b);"
extension = load_inline(name="edge_dot", cpp_sources=declaration, cuda_sources=source, functions=["edge_dot"])


class ModelNew(torch.nn.Module):
    def forward(self, src_idx, dst_idx, src_feat, dst_feat):
        return extension.edge_dot(src_idx, dst_idx, src_feat, dst_feat)
