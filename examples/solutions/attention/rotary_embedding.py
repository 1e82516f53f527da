"""A block for each token. A thread rotates two neighbouring pairs, so that it moves whole words."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_bf16.h>

using Pair = __nv_bfloat162;

__device__ void rotate_heads(const Pair* in, Pair* out, const float2* cos_sin, int heads, int half_pairs) {
    for (int i = threadIdx.x; i < heads * half_pairs; i += blockDim.x) {
        const int angle = i % half_pairs, first = 2 * i - angle, second = first + half_pairs;
        const float2 c = cos_sin[angle], s = cos_sin[half_pairs + angle];
        const float2 a = __bfloat1622float2(in[first]), b = __bfloat1622float2(in[second]);
        out[first] = __floats2bfloat162_rn(a.x * c.x - b.x * s.x, a.y * c.y - b.y * s.y);
        out[second] = __floats2bfloat162_rn(b.x * c.x + a.x * s.x, b.y * c.y + a.y * s.y);
    }
}

__global__ void rotary_kernel(const Pair* query, const Pair* key, const int64_t* positions, const float2* cos_sin,
                              Pair* query_out, Pair* key_out, int heads, int kv_heads, int pairs) {
    const size_t token = blockIdx.x, query_at = token * heads * pairs, key_at = token * kv_heads * pairs;
    const float2* row = cos_sin + positions[token] * pairs;
    rotate_heads(query + query_at, query_out + query_at, row, heads, pairs / 2);
    rotate_heads(key + key_at, key_out + key_at, row, kv_heads, pairs / 2);
}

std::vector<torch::Tensor> rotary_embedding(torch::Tensor query, torch::Tensor key, torch::Tensor positions,
                                            torch::Tensor cos_sin) {
    TORCH_CHECK(query.size(2) % 4 == 0, "the head size must be a multiple of 4");
    auto query_out = torch::empty_like(query), key_out = torch::empty_like(key);
    rotary_kernel<<<query.size(0), 256>>>((const Pair*)query.data_ptr(), (const Pair*)key.data_ptr(),
                                          positions.data_ptr<int64_t>(), (const float2*)cos_sin.data_ptr(),
                                          (Pair*)query_out.data_ptr(), (Pair*)key_out.data_ptr(), query.size(1),
                                          key.size(1), query.size(2) / 2);
    return {query_out, key_out};
}
"""
declaration = """
std::vector<torch::Tensor> rotary_embedding(torch::Tensor query, torch::Tensor key, torch::Tensor positions,
                                            torch::Tensor cos_sin);
"""
extension = load_inline(
    name="rotary_embedding", cpp_sources=declaration, cuda_sources=source, functions=["rotary_embedding"]
)


class ModelNew(torch.nn.Module):
    def forward(self, query, key, positions, cos_sin):
        return extension.rotary_embedding(query, key, positions, cos_sin)
