import torch
from torch.utils.cpp_extension import load_inline

source = r"""
torch::Tensor edge_dot(torch::Tensor src, torch::Tensor dst, torch::Tensor a, torch::Tensor b) {
    const int64_t edges = src.numel(), width = a.size(1);
    auto result = torch::empty({edges}, a.options());
    const int *from = src.data_ptr<int>(), *to = dst.data_ptr<int>();
    const float *left = a.data_ptr<float>(), *right = b.data_ptr<float>();
    float* out = result.data_ptr<float>();
    for (int64_t edge = 0; edge < edges; ++edge) {
        const float *x = left + from[edge] * width, *y = right + to[edge] * width;
        float sum = 0;
        #pragma omp simd reduction(+ : sum)
        for (int64_t f = 0; f < width; ++f) sum += x[f] * y[f];
        out[edge] = sum;
    }
    return result;
}
"""
ext = load_inline(name="edge_dot", cpp_sources=source, functions=["edge_dot"], extra_cflags=["-O3", "-fopenmp-simd"])


class ModelNew(torch.nn.Module):
    def forward(self, src, dst, a, b):
        return ext.edge_dot(src, dst, a, b)
