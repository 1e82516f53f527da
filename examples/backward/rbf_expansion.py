"""For rbf_expansion+backward. The backward pass computes the features again, which is quicker than reading them."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr float PI = 3.14159265358979f;

__global__ void expand_kernel(const float* distances, const float* offsets, float* out, int64_t n, int count,
                              float cutoff, float coeff) {
    const int64_t pair = (int64_t)blockIdx.x * 8 + threadIdx.x / 32;
    if (pair >= n) return;
    const float d = distances[pair], envelope = d < cutoff ? 0.5f * (cosf(PI * d / cutoff) + 1) : 0;
    for (int k = threadIdx.x % 32; k < count; k += 32)
        out[pair * count + k] = expf(coeff * (d - offsets[k]) * (d - offsets[k])) * envelope;
}

__global__ void slope_kernel(const float* grad, const float* distances, const float* offsets, float* out, int64_t n,
                             int count, float cutoff, float coeff) {
    const int64_t pair = (int64_t)blockIdx.x * 8 + threadIdx.x / 32;
    if (pair >= n) return;
    const float d = distances[pair], angle = PI * d / cutoff;
    const float envelope = 0.5f * (cosf(angle) + 1), slope = -0.5f * PI / cutoff * sinf(angle);
    float sum = 0;
    for (int k = threadIdx.x % 32; k < count && d < cutoff; k += 32) {
        const float gap = d - offsets[k];
        sum += grad[pair * count + k] * expf(coeff * gap * gap) * (2 * coeff * gap * envelope + slope);
    }
    for (int step = 16; step; step >>= 1) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) out[pair] = sum;
}

torch::Tensor forward(torch::Tensor distances, torch::Tensor offsets, double cutoff, double coeff) {
    const int64_t n = distances.numel();
    auto out = torch::empty({n, offsets.numel()}, distances.options());
    expand_kernel<<<(n + 7) / 8, 256>>>(distances.data_ptr<float>(), offsets.data_ptr<float>(), out.data_ptr<float>(),
                                        n, offsets.numel(), cutoff, coeff);
    return out;
}

torch::Tensor backward(torch::Tensor grad, torch::Tensor distances, torch::Tensor offsets, double cutoff,
                       double coeff) {
    const int64_t n = distances.numel();
    auto out = torch::empty_like(distances);
    slope_kernel<<<(n + 7) / 8, 256>>>(grad.data_ptr<float>(), distances.data_ptr<float>(), offsets.data_ptr<float>(),
                                       out.data_ptr<float>(), n, offsets.numel(), cutoff, coeff);
    return out;
}
"""
declarations = """
torch::Tensor forward(torch::Tensor, torch::Tensor, double, double);
torch::Tensor backward(torch::Tensor, torch::Tensor, torch::Tensor, double, double);
"""
ext = load_inline(name="rbf", cpp_sources=declarations, cuda_sources=source, functions=["forward", "backward"])


class Expand(torch.autograd.Function):
    @staticmethod
    def forward(ctx, distances, offsets, *constants):
        ctx.save_for_backward(distances, offsets)
        ctx.constants = constants
        return ext.forward(distances, offsets, *constants).view(*distances.shape, -1)

    @staticmethod
    def backward(ctx, grad):
        return ext.backward(grad.contiguous(), *ctx.saved_tensors, *ctx.constants), None, None, None


class ModelNew(torch.nn.Module):
    def __init__(self, num_rbf, cutoff):
        super().__init__()
        self.register_buffer("offsets", torch.linspace(0.0, cutoff, num_rbf))
        self.cutoff, self.coeff = cutoff, -0.5 / self.offsets[1].item() ** 2

    def forward(self, distances):
        return Expand.apply(distances, self.offsets, self.cutoff, self.coeff)
