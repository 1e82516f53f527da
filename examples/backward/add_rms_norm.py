"""For add_rms_norm+backward. A block takes a row, and a second kernel sums the weight's gradient down the columns."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_bf16.h>
using bf16 = __nv_bfloat16;
constexpr int THREADS = 256, SLAB = 64;

__device__ float block_sum(float value) {
    __shared__ float parts[THREADS / 32];
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
    __syncthreads();
    float total = 0;
    for (float part : parts) total += part;
    return total;
}

__global__ void norm_kernel(const bf16* x, const bf16* residual, const bf16* weight, bf16* out, bf16* stream,
                            float* scales, int width, float eps) {
    const int64_t row = (int64_t)blockIdx.x * width;
    float squares = 0;
    for (int c = threadIdx.x; c < width; c += THREADS) {
        const bf16 sum = __float2bfloat16(__bfloat162float(x[row + c]) + __bfloat162float(residual[row + c]));
        stream[row + c] = sum;
        squares += __bfloat162float(sum) * __bfloat162float(sum);
    }
    const float scale = rsqrtf(block_sum(squares) / width + eps);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
    for (int c = threadIdx.x; c < width; c += THREADS)
        out[row + c] = __float2bfloat16(__bfloat162float(stream[row + c]) * scale * __bfloat162float(weight[c]));
}

__global__ void input_grad_kernel(const bf16* d_out, const bf16* d_stream, const bf16* stream, const bf16* weight,
                                  const float* scales, bf16* dx, int width) {
    const int64_t row = (int64_t)blockIdx.x * width;
    float dot = 0;
    for (int c = threadIdx.x; c < width; c += THREADS)
        dot += __bfloat162float(d_out[row + c]) * __bfloat162float(weight[c]) * __bfloat162float(stream[row + c]);
    const float scale = scales[blockIdx.x], along = block_sum(dot) / width * scale * scale;
    for (int c = threadIdx.x; c < width; c += THREADS) {
        const float g = __bfloat162float(d_out[row + c]) * __bfloat162float(weight[c]);
        const float through_norm = scale * (g - along * __bfloat162float(stream[row + c]));
        dx[row + c] = __float2bfloat16(through_norm + __bfloat162float(d_stream[row + c]));
    }
}

__global__ void weight_grad_kernel(const bf16* d_out, const bf16* stream, const float* scales, float* dw, int rows,
                                   int width) {
    const int c = blockIdx.x * THREADS + threadIdx.x, first = blockIdx.y * SLAB;
    if (c >= width) return;
    float sum = 0;
    for (int64_t r = first; r < min(rows, first + SLAB); ++r)
        sum += __bfloat162float(d_out[r * width + c]) * __bfloat162float(stream[r * width + c]) * scales[r];
    atomicAdd(dw + c, sum);
}

std::vector<torch::Tensor> forward(torch::Tensor x, torch::Tensor residual, torch::Tensor weight, double eps) {
    auto out = torch::empty_like(x), stream = torch::empty_like(x);
    auto scales = torch::empty({x.size(0)}, x.options().dtype(torch::kFloat));
    norm_kernel<<<x.size(0), THREADS>>>((bf16*)x.data_ptr(), (bf16*)residual.data_ptr(), (bf16*)weight.data_ptr(),
                                        (bf16*)out.data_ptr(), (bf16*)stream.data_ptr(), scales.data_ptr<float>(),
                                        x.size(1), eps);
    return {out, stream, scales};
}

std::vector<torch::Tensor> backward(torch::Tensor d_out, torch::Tensor d_stream, torch::Tensor stream,
                                    torch::Tensor weight, torch::Tensor scales) {
    const int rows = stream.size(0), width = stream.size(1);
    auto dx = torch::empty_like(stream), dw = torch::zeros({width}, scales.options());
    input_grad_kernel<<<rows, THREADS>>>((bf16*)d_out.data_ptr(), (bf16*)d_stream.data_ptr(), (bf16*)stream.data_ptr(),
                                         (bf16*)weight.data_ptr(), scales.data_ptr<float>(), (bf16*)dx.data_ptr(),
                                         width);
    const dim3 grid((width + THREADS - 1) / THREADS, (rows + SLAB - 1) / SLAB);
    weight_grad_kernel<<<grid, THREADS>>>((bf16*)d_out.data_ptr(), (bf16*)stream.data_ptr(), scales.data_ptr<float>(),
                                          dw.data_ptr<float>(), rows, width);
    return {dx, dw.to(torch::kBFloat16)};
}
"""
declarations = """
std::vector<torch::Tensor> forward(torch::Tensor, torch::Tensor, torch::Tensor, double);
std::vector<torch::Tensor> backward(torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor);
"""
ext = load_inline(name="add_norm", cpp_sources=declarations, cuda_sources=source, functions=["forward", "backward"])


class AddRmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, eps):
        out, stream, scales = ext.forward(x, residual, weight, eps)
        ctx.save_for_backward(stream, weight, scales)
        return out, stream

    @staticmethod
    def backward(ctx, d_out, d_stream):
        dx, dw = ext.backward(d_out.contiguous(), d_stream.contiguous(), *ctx.saved_tensors)
        return dx, dx, dw, None


class ModelNew(torch.nn.Module):
    def __init__(self, hidden_size, eps):
        super().__init__()
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.empty(hidden_size, dtype=torch.bfloat16))

    def forward(self, x, residual):
        return AddRmsNorm.apply(x, residual, self.weight, self.eps)
