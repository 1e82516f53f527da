"""Equal runs of entries, however skewed the slices. A thread sums one column, and adds it in when its slice ends."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr int RUN = 64;

__global__ void mttkrp_kernel(const int* index_i, const int* index_j, const int* index_k, const float* values,
                              const float* factor_j, const float* factor_k, float* out, int entries, int rank) {
    const long long thread = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (thread / rank * RUN >= entries) return;
    const int column = thread % rank, begin = thread / rank * RUN, end = min(begin + RUN, entries);
    int slice = index_i[begin];
    float sum = 0;
    for (int entry = begin; entry < end; entry++) {
        const int next = index_i[entry];
        if (next != slice) {
            atomicAdd(out + size_t(slice) * rank + column, sum);
            slice = next;
            sum = 0;
        }
        sum += values[entry] * factor_j[size_t(index_j[entry]) * rank + column]
                             * factor_k[size_t(index_k[entry]) * rank + column];
    }
    atomicAdd(out + size_t(slice) * rank + column, sum);
}

torch::Tensor mttkrp(torch::Tensor index_i, torch::Tensor index_j, torch::Tensor index_k, torch::Tensor values,
                     torch::Tensor factor_j, torch::Tensor factor_k, int64_t size_i) {
    const int entries = values.numel(), rank = factor_j.size(1);
    auto out = torch::zeros({size_i, rank}, values.options());
    const long long threads = (long long)((entries + RUN - 1) / RUN) * rank;
    mttkrp_kernel<<<(threads + 255) / 256, 256>>>(
        index_i.data_ptr<int>(), index_j.data_ptr<int>(), index_k.data_ptr<int>(), values.data_ptr<float>(),
        factor_j.data_ptr<float>(), factor_k.data_ptr<float>(), out.data_ptr<float>(), entries, rank);
    return out;
}
"""
declaration = """
torch::Tensor mttkrp(torch::Tensor index_i, torch::Tensor index_j, torch::Tensor index_k, torch::Tensor values,
                     torch::Tensor factor_j, torch::Tensor factor_k, int64_t size_i);
"""
extension = load_inline(name="mttkrp", cpp_sources=declaration, cuda_sources=source, functions=["mttkrp"])


class ModelNew(torch.nn.Module):
    def __init__(self, size_i):
        super().__init__()
        self.size_i = size_i

    def forward(self, index_i, index_j, index_k, values, factor_j, factor_k):
        return extension.mttkrp(index_i, index_j, index_k, values, factor_j, factor_k, self.size_i)
