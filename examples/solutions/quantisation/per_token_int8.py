"""A block for each token, eight channels at a time. The second pass finds the token in the cache."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_bf16.h>

constexpr int THREADS = 256;

template <typename T>
struct alignas(8 * sizeof(T)) Octet {
    T at[8];
};

__global__ void quantise_kernel(const Octet<__nv_bfloat16>* x, const Octet<float>* smoothing, Octet<int8_t>* codes,
                                float* scales, int octets, float least) {
    __shared__ float warp_peaks[THREADS / 32];
    const size_t row = size_t(blockIdx.x) * octets;
    float peak = least;
    for (int i = threadIdx.x; i < octets; i += THREADS) {
        const auto values = x[row + i];
        const auto factors = smoothing[i];
#pragma unroll
        for (int j = 0; j < 8; j++) peak = fmaxf(peak, fabsf(__bfloat162float(values.at[j]) * factors.at[j]));
    }
    for (int step = 16; step; step >>= 1) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, step));
    if (threadIdx.x % 32 == 0) warp_peaks[threadIdx.x / 32] = peak;
    __syncthreads();
    for (int w = 0; w < THREADS / 32; w++) peak = fmaxf(peak, warp_peaks[w]);
    const float scale = peak * (1.0f / 127);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
    for (int i = threadIdx.x; i < octets; i += THREADS) {
        const auto values = x[row + i];
        const auto factors = smoothing[i];
        Octet<int8_t> rounded;
#pragma unroll
        for (int j = 0; j < 8; j++)
            rounded.at[j] = __float2int_rn(__bfloat162float(values.at[j]) * factors.at[j] / scale);
        codes[row + i] = rounded;
    }
}

std::vector<torch::Tensor> per_token_int8(torch::Tensor x, torch::Tensor smoothing, double least) {
    TORCH_CHECK(x.size(1) % 8 == 0, "the hidden size must be a multiple of 8");
    auto codes = torch::empty({x.size(0), x.size(1)}, x.options().dtype(torch::kInt8));
    auto scales = torch::empty({x.size(0)}, smoothing.options());
    quantise_kernel<<<x.size(0), THREADS>>>((const Octet<__nv_bfloat16>*)x.data_ptr(),
                                            (const Octet<float>*)smoothing.data_ptr(), (Octet<int8_t>*)codes.data_ptr(),
                                            scales.data_ptr<float>(), x.size(1) / 8, least);
    return {codes, scales};
}
"""
declaration = "std::vector<torch::Tensor> per_token_int8(torch::Tensor x, torch::Tensor smoothing, double least);"
extension = load_inline(
    name="per_token_int8", cpp_sources=declaration, cuda_sources=source, functions=["per_token_int8"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, floor):
        super().__init__()
        self.floor = floor

    def forward(self, x, smoothing):
        return extension.per_token_int8(x, smoothing, self.floor)
