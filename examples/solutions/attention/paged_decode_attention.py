"""A block for each query head of each sequence. Its warps share out the pages, each with a running softmax."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_fp16.h>

constexpr int HEAD = 128, PAGE = 16, WARPS = 8;

struct alignas(8) Quad {
    __half2 low, high;
};

__device__ float4 widen(Quad quad) {
    const float2 low = __half22float2(quad.low), high = __half22float2(quad.high);
    return make_float4(low.x, low.y, high.x, high.y);
}

__global__ void decode_kernel(const Quad* query, const Quad* keys, const Quad* values, const int* page_table,
                              const int* lengths, __half* out, int heads, int kv_heads, int max_pages) {
    __shared__ float peaks[WARPS], totals[WARPS], sums[WARPS][HEAD];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int sequence = blockIdx.x / heads, kv_head = blockIdx.x % heads / (heads / kv_heads);
    const int length = lengths[sequence], stride = kv_heads * 32;
    const float4 q = widen(query[size_t(blockIdx.x) * 32 + lane]);
    float peak = -INFINITY, total = 0;
    float4 sum = make_float4(0, 0, 0, 0);
    for (int page = warp; page * PAGE < length; page += WARPS) {
        const size_t at = size_t(page_table[sequence * max_pages + page]) * PAGE * stride + kv_head * 32 + lane;
        float scores[PAGE], new_peak = peak;
#pragma unroll
        for (int slot = 0; slot < PAGE; slot++) {
            const float4 k = widen(keys[at + slot * stride]);
            float dot = q.x * k.x + q.y * k.y + q.z * k.z + q.w * k.w;
            for (int step = 16; step; step >>= 1) dot += __shfl_xor_sync(0xffffffff, dot, step);
            scores[slot] = page * PAGE + slot < length ? dot * rsqrtf(float(HEAD)) : -INFINITY;
            new_peak = fmaxf(new_peak, scores[slot]);
        }
        const float fade = __expf(peak - new_peak);
        peak = new_peak;
        total *= fade;
        sum = make_float4(sum.x * fade, sum.y * fade, sum.z * fade, sum.w * fade);
#pragma unroll
        for (int slot = 0; slot < PAGE; slot++) {
            const float4 v = widen(values[at + slot * stride]);
            const float p = __expf(scores[slot] - peak);
            total += p;
            sum = make_float4(sum.x + p * v.x, sum.y + p * v.y, sum.z + p * v.z, sum.w + p * v.w);
        }
    }
    if (lane == 0) peaks[warp] = peak, totals[warp] = total;
    float* mine = &sums[warp][4 * lane];
    mine[0] = sum.x, mine[1] = sum.y, mine[2] = sum.z, mine[3] = sum.w;
    __syncthreads();
    if (threadIdx.x >= HEAD) return;
    float numerator = 0, denominator = 0;
    for (int w = 0; w < WARPS; w++) peak = fmaxf(peak, peaks[w]);
    for (int w = 0; w < WARPS; w++) {
        const float share = __expf(peaks[w] - peak);
        numerator += share * sums[w][threadIdx.x];
        denominator += share * totals[w];
    }
    out[size_t(blockIdx.x) * HEAD + threadIdx.x] = __float2half(numerator / denominator);
}

torch::Tensor paged_decode_attention(torch::Tensor query, torch::Tensor keys, torch::Tensor values,
                                     torch::Tensor page_table, torch::Tensor lengths) {
    TORCH_CHECK(query.size(2) == HEAD && keys.size(1) == PAGE, "unsupported head size or page size");
    auto out = torch::empty_like(query);
    decode_kernel<<<query.size(0) * query.size(1), WARPS * 32>>>(
        (const Quad*)query.data_ptr(), (const Quad*)keys.data_ptr(), (const Quad*)values.data_ptr(),
        page_table.data_ptr<int>(), lengths.data_ptr<int>(), (__half*)out.data_ptr(), query.size(1), keys.size(2),
        page_table.size(1));
    return out;
}
"""
declaration = """
torch::Tensor paged_decode_attention(torch::Tensor query, torch::Tensor keys, torch::Tensor values,
                                     torch::Tensor page_table, torch::Tensor lengths);
"""
extension = load_inline(
    name="paged_decode_attention", cpp_sources=declaration, cuda_sources=source, functions=["paged_decode_attention"]
)


class ModelNew(torch.nn.Module):
    def forward(self, query, key_cache, value_cache, page_table, context_lens):
        return extension.paged_decode_attention(query, key_cache, value_cache, page_table, context_lens)
