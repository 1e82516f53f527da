"""For edge_dot+backward. A warp takes an edge, and the gradients are added to the nodes' rows with atomics."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void dot_kernel(const int* src, const int* dst, const float* a, const float* b, float* out, int n, int w) {
    const int edge = blockIdx.x * 8 + threadIdx.x / 32;
    if (edge >= n) return;
    const float *left = a + (int64_t)src[edge] * w, *right = b + (int64_t)dst[edge] * w;
    float sum = 0;
    for (int f = threadIdx.x % 32; f < w; f += 32) sum += left[f] * right[f];
    for (int step = 16; step; step >>= 1) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) out[edge] = sum;
}

__global__ void grad_kernel(const float* grad, const int* src, const int* dst, const float* a, const float* b,
                            float* da, float* db, int n, int w) {
    const int edge = blockIdx.x * 8 + threadIdx.x / 32;
    if (edge >= n) return;
    const int64_t i = (int64_t)src[edge] * w, j = (int64_t)dst[edge] * w;
    for (int f = threadIdx.x % 32; f < w; f += 32) {
        atomicAdd(da + i + f, grad[edge] * b[j + f]);
        atomicAdd(db + j + f, grad[edge] * a[i + f]);
    }
}

torch::Tensor forward(torch::Tensor src, torch::Tensor dst, torch::Tensor a, torch::Tensor b) {
    const int n = src.numel();
    auto out = torch::empty({n}, a.options());
    dot_kernel<<<(n + 7) / 8, 256>>>(src.data_ptr<int>(), dst.data_ptr<int>(), a.data_ptr<float>(),
                                     b.data_ptr<float>(), out.data_ptr<float>(), n, a.size(1));
    return out;
}

std::vector<torch::Tensor> backward(torch::Tensor grad, torch::Tensor src, torch::Tensor dst, torch::Tensor a,
                                    torch::Tensor b) {
    const int n = src.numel();
    auto da = torch::zeros_like(a), db = torch::zeros_like(b);
    grad_kernel<<<(n + 7) / 8, 256>>>(grad.data_ptr<float>(), src.data_ptr<int>(), dst.data_ptr<int>(),
                                      a.data_ptr<float>(), b.data_ptr<float>(), da.data_ptr<float>(),
                                      db.data_ptr<float>(), n, a.size(1));
    return {da, db};
}
"""
declarations = """
torch::Tensor forward(torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor);
std::vector<torch::Tensor> backward(torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor, torch::Tensor);
"""
ext = load_inline(name="edge_dot", cpp_sources=declarations, cuda_sources=source, functions=["forward", "backward"])


class EdgeDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx, src, dst, a, b):
        ctx.save_for_backward(src, dst, a, b)
        return ext.forward(src, dst, a, b)

    @staticmethod
    def backward(ctx, grad):
        grad_a, grad_b = ext.backward(grad.contiguous(), *ctx.saved_tensors)
        return None, None, grad_a, grad_b


class ModelNew(torch.nn.Module):
    def forward(self, src_idx, dst_idx, src_feat, dst_feat):
        return EdgeDot.apply(src_idx, dst_idx, src_feat, dst_feat)
