"""Four neighbouring threads for each block. Each reads 16 bytes and writes one word of codes."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_bf16.h>

struct alignas(16) Octet {
    __nv_bfloat16 at[8];
};

// The midpoints between the levels. A tie goes up only where the index above is even.
__device__ unsigned nearest_index(float size) {
    return (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) + (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) +
           (size > 5.0f);
}

__global__ void mxfp4_kernel(const Octet* x, unsigned* codes, uint8_t* exponents, size_t octets) {
    const size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    // Threads past the end stay for the shuffles.
    const Octet values = x[i < octets ? i : 0];
    float peak = 0;
#pragma unroll
    for (int j = 0; j < 8; j++) peak = fmaxf(peak, fabsf(__bfloat162float(values.at[j])));
    for (int step = 2; step; step >>= 1) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, step));
    if (i >= octets) return;
    const int biased = max((__float_as_int(peak) >> 23) - 2, 1);
    const float inverse = __int_as_float((254 - biased) << 23);
    unsigned word = 0;
#pragma unroll
    for (int j = 0; j < 8; j++) {
        const float value = __bfloat162float(values.at[j]);
        word |= (nearest_index(fabsf(value) * inverse) + 8 * (value < 0)) << (4 * j);
    }
    codes[i] = word;
    if (i % 4 == 0) exponents[i / 4] = biased;
}

std::vector<torch::Tensor> mxfp4_quantise(torch::Tensor x, int64_t block_size) {
    TORCH_CHECK(block_size == 32, "a block must have 32 values");
    const auto bytes = x.options().dtype(torch::kUInt8);
    auto codes = torch::empty({x.size(0), x.size(1) / 2}, bytes);
    auto exponents = torch::empty({x.size(0), x.size(1) / block_size}, bytes);
    const size_t octets = x.numel() / 8;
    mxfp4_kernel<<<(octets + 255) / 256, 256>>>((const Octet*)x.data_ptr(), (unsigned*)codes.data_ptr(),
                                                exponents.data_ptr<uint8_t>(), octets);
    return {codes, exponents};
}
"""
declaration = "std::vector<torch::Tensor> mxfp4_quantise(torch::Tensor x, int64_t block_size);"
extension = load_inline(
    name="mxfp4_quantise", cpp_sources=declaration, cuda_sources=source, functions=["mxfp4_quantise"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, block_size):
        super().__init__()
        self.block_size = block_size

    def forward(self, x):
        return extension.mxfp4_quantise(x, self.block_size)
