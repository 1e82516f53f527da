"""A block for each row: one pass for a running softmax and the sum of the logits, and one for the gradient."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr int THREADS = 512;

struct Summary {
    float peak, exps, sum;
};

__device__ Summary join(Summary a, Summary b) {
    const float peak = fmaxf(a.peak, b.peak);
    return {peak, a.exps * __expf(a.peak - peak) + b.exps * __expf(b.peak - peak), a.sum + b.sum};
}

__global__ void cross_entropy_kernel(const float* logits, const int64_t* labels, float* loss, float* grad,
                                     int classes, float smoothing) {
    __shared__ Summary warps[THREADS / 32];
    logits += size_t(blockIdx.x) * classes;
    grad += size_t(blockIdx.x) * classes;
    const int label = labels[blockIdx.x];
    if (label < 0) {
        for (int c = threadIdx.x; c < classes; c += THREADS) grad[c] = 0;
        if (threadIdx.x == 0) loss[blockIdx.x] = 0;
        return;
    }
    // A finite peak, so that two threads without a class don't subtract infinities.
    Summary row = {-1e30f, 0, 0};
#pragma unroll 4
    for (int c = threadIdx.x; c < classes; c += THREADS) row = join(row, {logits[c], 1, logits[c]});
    for (int step = 16; step; step >>= 1)
        row = join(row, {__shfl_xor_sync(0xffffffff, row.peak, step), __shfl_xor_sync(0xffffffff, row.exps, step),
                         __shfl_xor_sync(0xffffffff, row.sum, step)});
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = row;
    __syncthreads();
    row = warps[0];
    for (int w = 1; w < THREADS / 32; w++) row = join(row, warps[w]);
    if (threadIdx.x == 0)
        loss[blockIdx.x] = row.peak + logf(row.exps) - (1 - smoothing) * logits[label] - smoothing * row.sum / classes;
    const float inverse = 1 / row.exps, spread = smoothing / classes;
#pragma unroll 4
    for (int c = threadIdx.x; c < classes; c += THREADS)
        grad[c] = __expf(logits[c] - row.peak) * inverse - spread - (c == label ? 1 - smoothing : 0);
}

std::vector<torch::Tensor> smoothed_cross_entropy(torch::Tensor logits, torch::Tensor labels, double smoothing) {
    auto loss = torch::empty({logits.size(0)}, logits.options()), grad = torch::empty_like(logits);
    cross_entropy_kernel<<<logits.size(0), THREADS>>>(logits.data_ptr<float>(), labels.data_ptr<int64_t>(),
                                                      loss.data_ptr<float>(), grad.data_ptr<float>(), logits.size(1),
                                                      smoothing);
    return {loss, grad};
}
"""
declaration = """
std::vector<torch::Tensor> smoothed_cross_entropy(torch::Tensor logits, torch::Tensor labels, double smoothing);
"""
extension = load_inline(
    name="smoothed_cross_entropy", cpp_sources=declaration, cuda_sources=source, functions=["smoothed_cross_entropy"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, smoothing):
        super().__init__()
        self.smoothing = smoothing

    def forward(self, logits, labels):
        return extension.smoothed_cross_entropy(logits, labels, self.smoothing)
