"""For edge_dot+backward, on the CPU target."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
using torch::Tensor;

Tensor forward(Tensor src, Tensor dst, Tensor a, Tensor b) {
    const int64_t edges = src.numel(), width = a.size(1);
    auto result = torch::empty({edges}, a.options());
    const int *from = src.data_ptr<int>(), *to = dst.data_ptr<int>();
    const float *left = a.data_ptr<float>(), *right = b.data_ptr<float>();
    float* out = result.data_ptr<float>();
    for (int64_t e = 0; e < edges; ++e) {
        out[e] = std::inner_product(left + from[e] * width, left + (from[e] + 1) * width, right + to[e] * width, 0.f);
    }
    return result;
}

std::vector<Tensor> backward(Tensor grad, Tensor src, Tensor dst, Tensor a, Tensor b) {
    const int64_t edges = src.numel(), width = a.size(1);
    auto grad_a = torch::zeros_like(a), grad_b = torch::zeros_like(b);
    const int *from = src.data_ptr<int>(), *to = dst.data_ptr<int>();
    const float *g = grad.data_ptr<float>(), *left = a.data_ptr<float>(), *right = b.data_ptr<float>();
    float *da = grad_a.data_ptr<float>(), *db = grad_b.data_ptr<float>();
    for (int64_t e = 0; e < edges; ++e) {
        for (int64_t i = from[e] * width, j = to[e] * width, end = i + width; i < end; ++i, ++j) {
            da[i] += g[e] * right[j];
            db[j] += g[e] * left[i];
        }
    }
    return {grad_a, grad_b};
}
"""
ext = load_inline(name="edge_dot", cpp_sources=source, functions=["forward", "backward"], extra_cflags=["-O3"])


class EdgeDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx, *inputs):
        ctx.save_for_backward(*inputs)
        return ext.forward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        return None, None, *ext.backward(grad.contiguous(), *ctx.saved_tensors)


class ModelNew(torch.nn.Module):
    def forward(self, src, dst, a, b):
        return EdgeDot.apply(src, dst, a, b)
