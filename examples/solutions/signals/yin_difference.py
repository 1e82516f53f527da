"""A block for each frame. A thread sums a few neighbouring lags directly, sliding their samples through registers."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
// Odd, so that a warp's reads fall in different banks.
constexpr int LAGS = 5;

__global__ void yin_kernel(const float* audio, float* out, int samples, int window, int max_lag, int hop) {
    extern __shared__ float frame[];
    const int length = window + max_lag;
    float* difference = frame + length + LAGS;
    audio += size_t(blockIdx.y) * samples + size_t(blockIdx.x) * hop;
    out += (size_t(blockIdx.y) * gridDim.x + blockIdx.x) * max_lag;
    for (int t = threadIdx.x; t < length + LAGS; t += blockDim.x) frame[t] = t < length ? audio[t] : 0.f;
    __syncthreads();
    for (int first = 1 + LAGS * threadIdx.x; first <= max_lag; first += LAGS * blockDim.x) {
        float ahead[LAGS], sums[LAGS] = {};
#pragma unroll
        for (int k = 1; k < LAGS; k++) ahead[k] = frame[first + k - 1];
#pragma unroll 10
        for (int t = 0; t < window; t++) {
            const float here = frame[t];
#pragma unroll
            for (int k = 0; k < LAGS - 1; k++) ahead[k] = ahead[k + 1];
            ahead[LAGS - 1] = frame[t + first + LAGS - 1];
#pragma unroll
            for (int k = 0; k < LAGS; k++) sums[k] += (here - ahead[k]) * (here - ahead[k]);
        }
#pragma unroll
        for (int k = 0; k < LAGS; k++)
            if (first + k <= max_lag) difference[first + k - 1] = sums[k];
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;
    float carried = 0;
    for (int start = 0; start < max_lag; start += 32) {
        const int at = start + threadIdx.x;
        const float own = at < max_lag ? difference[at] : 0.f;
        float running = own;
        for (int step = 1; step < 32; step *= 2) {
            const float before = __shfl_up_sync(0xffffffff, running, step);
            if (threadIdx.x >= step) running += before;
        }
        running += carried;
        if (at < max_lag) out[at] = own * (at + 1) / running;
        carried = __shfl_sync(0xffffffff, running, 31);
    }
}

torch::Tensor yin_difference(torch::Tensor audio, int window, int max_lag, int hop) {
    const int batch = audio.size(0), samples = audio.size(1), frames = (samples - window - max_lag) / hop + 1;
    auto out = torch::empty({batch, frames, max_lag}, audio.options());
    const dim3 grid(frames, batch);
    const size_t shared = (window + 2 * max_lag + LAGS) * sizeof(float);
    yin_kernel<<<grid, 128, shared>>>(audio.data_ptr<float>(), out.data_ptr<float>(), samples, window, max_lag, hop);
    return out;
}
"""
declaration = "torch::Tensor yin_difference(torch::Tensor audio, int window, int max_lag, int hop);"
extension = load_inline(
    name="yin_difference", cpp_sources=declaration, cuda_sources=source, functions=["yin_difference"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, window, max_lag, hop):
        super().__init__()
        self.window, self.max_lag, self.hop = window, max_lag, hop

    def forward(self, audio):
        return extension.yin_difference(audio, self.window, self.max_lag, self.hop)
