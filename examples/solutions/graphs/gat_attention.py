"""A warp for each node and head. Lanes weigh 32 edges at a time, then share out the features."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_fp16.h>

constexpr int PER_LANE = 4;

__device__ float leaky(float logit, float slope) { return logit > 0 ? logit : slope * logit; }

__global__ void gat_kernel(const int* row_ptr, const int* senders, const __half* sender_score,
                           const __half* receiver_score, const __half* features, __half* out, int rows, int heads,
                           int width, float slope) {
    const int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    const int head = row % heads, begin = row_ptr[row / heads], end = row_ptr[row / heads + 1];
    const int first_feature = blockIdx.y * 32 * PER_LANE + lane;
    const float own = __half2float(receiver_score[row]);

    float peak = -INFINITY;
    for (int edge = begin + lane; edge < end; edge += 32)
        peak = fmaxf(peak, leaky(own + __half2float(sender_score[senders[edge] * heads + head]), slope));
    for (int step = 16; step; step >>= 1) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, step));

    float total = 0, sums[PER_LANE] = {};
    for (int base = begin; base < end; base += 32) {
        const int count = min(32, end - base);
        const int sender = lane < count ? senders[base + lane] * heads + head : 0;
        const float weight = lane < count ? expf(leaky(own + __half2float(sender_score[sender]), slope) - peak) : 0.f;
        for (int other = 0; other < count; other++) {
            const __half* message = features + size_t(__shfl_sync(0xffffffff, sender, other)) * width;
            const float share = __shfl_sync(0xffffffff, weight, other);
            total += share;
            for (int k = 0; k < PER_LANE; k++) {
                const int f = first_feature + 32 * k;
                if (f < width) sums[k] += share * __half2float(message[f]);
            }
        }
    }
    for (int k = 0; k < PER_LANE; k++) {
        const int f = first_feature + 32 * k;
        if (f < width) out[size_t(row) * width + f] = __float2half(end > begin ? sums[k] / total : 0.f);
    }
}

static __half* halves(const torch::Tensor& tensor) { return static_cast<__half*>(tensor.data_ptr()); }

torch::Tensor gat(torch::Tensor row_ptr, torch::Tensor senders, torch::Tensor sender_score,
                  torch::Tensor receiver_score, torch::Tensor features, double slope) {
    const int heads = features.size(1), width = features.size(2), rows = features.size(0) * heads;
    auto out = torch::empty_like(features);
    const dim3 grid((rows + 3) / 4, (width + 32 * PER_LANE - 1) / (32 * PER_LANE));
    gat_kernel<<<grid, 128>>>(row_ptr.data_ptr<int>(), senders.data_ptr<int>(), halves(sender_score),
                              halves(receiver_score), halves(features), halves(out), rows, heads, width, slope);
    return out;
}
"""
declaration = """
torch::Tensor gat(torch::Tensor row_ptr, torch::Tensor senders, torch::Tensor sender_score,
                  torch::Tensor receiver_score, torch::Tensor features, double slope);
"""
extension = load_inline(name="gat_attention", cpp_sources=declaration, cuda_sources=source, functions=["gat"])


class ModelNew(torch.nn.Module):
    def __init__(self, negative_slope):
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, row_ptr, senders, sender_score, receiver_score, features):
        return extension.gat(row_ptr, senders, sender_score, receiver_score, features, self.negative_slope)
