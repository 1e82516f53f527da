"""A block for each token, in 16-byte words. The second pass finds the new stream in the cache."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_bf16.h>

constexpr int THREADS = 256;

struct alignas(16) Octet {
    __nv_bfloat16 at[8];
};

__global__ void add_rms_norm_kernel(const Octet* x, const Octet* residual, const Octet* weight, Octet* normed,
                                    Octet* stream, int octets, float eps) {
    __shared__ float warp_squares[THREADS / 32];
    const size_t row = size_t(blockIdx.x) * octets;
    float squares = 0;
    for (int i = threadIdx.x; i < octets; i += THREADS) {
        const Octet a = x[row + i], b = residual[row + i];
        Octet sum;
#pragma unroll
        for (int j = 0; j < 8; j++) {
            const float value = __bfloat162float(a.at[j]) + __bfloat162float(b.at[j]);
            sum.at[j] = __float2bfloat16(value);
            squares += value * value;
        }
        stream[row + i] = sum;
    }
    for (int step = 16; step; step >>= 1) squares += __shfl_xor_sync(0xffffffff, squares, step);
    if (threadIdx.x % 32 == 0) warp_squares[threadIdx.x / 32] = squares;
    __syncthreads();
    float total = 0;
    for (int w = 0; w < THREADS / 32; w++) total += warp_squares[w];
    const float scale = rsqrtf(total / (8 * octets) + eps);
    for (int i = threadIdx.x; i < octets; i += THREADS) {
        const Octet sum = stream[row + i], gain = weight[i];
        Octet result;
#pragma unroll
        for (int j = 0; j < 8; j++)
            result.at[j] = __float2bfloat16(__bfloat162float(sum.at[j]) * scale * __bfloat162float(gain.at[j]));
        normed[row + i] = result;
    }
}

std::vector<torch::Tensor> add_rms_norm(torch::Tensor x, torch::Tensor residual, torch::Tensor weight, double eps) {
    TORCH_CHECK(x.size(1) % 8 == 0, "the hidden size must be a multiple of 8");
    auto normed = torch::empty_like(x), stream = torch::empty_like(x);
    add_rms_norm_kernel<<<x.size(0), THREADS>>>((const Octet*)x.data_ptr(), (const Octet*)residual.data_ptr(),
                                                (const Octet*)weight.data_ptr(), (Octet*)normed.data_ptr(),
                                                (Octet*)stream.data_ptr(), x.size(1) / 8, eps);
    return {normed, stream};
}
"""
declaration = """
std::vector<torch::Tensor> add_rms_norm(torch::Tensor x, torch::Tensor residual, torch::Tensor weight, double eps);
"""
extension = load_inline(name="add_rms_norm", cpp_sources=declaration, cuda_sources=source, functions=["add_rms_norm"])


class ModelNew(torch.nn.Module):
    def __init__(self, hidden_size, eps):
        super().__init__()
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.ones(hidden_size, dtype=torch.bfloat16))

    def forward(self, x, residual):
        return extension.add_rms_norm(x, residual, self.weight, self.eps)
