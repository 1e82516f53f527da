"""Sums the gradients into the new table with atomics. Then a warp for each row turns that sum into the row."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void sum_kernel(const int* ids, const float* gradients, float* summed, int count, int width) {
    const int at = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (at >= count) return;
    float* row = summed + size_t(ids[at]) * width;
    for (int f = lane; f < width; f += 32) atomicAdd(row + f, gradients[size_t(at) * width + f]);
}

__global__ void update_kernel(const float* table, const float* accumulator, float* new_table, float* new_accumulator,
                              int rows, int width, float rate, float eps) {
    const int row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    float* out = new_table + size_t(row) * width;
    float squares = 0;
    for (int f = lane; f < width; f += 32) squares += out[f] * out[f];
    for (int step = 16; step; step >>= 1) squares += __shfl_xor_sync(0xffffffff, squares, step);
    const float grown = accumulator[row] + squares / width;
    const float stride = rate / (sqrtf(grown) + eps);
    if (lane == 0) new_accumulator[row] = grown;
    for (int f = lane; f < width; f += 32) out[f] = table[size_t(row) * width + f] - stride * out[f];
}

std::vector<torch::Tensor> adagrad(torch::Tensor table, torch::Tensor accumulator, torch::Tensor ids,
                                   torch::Tensor gradients, double rate, double eps) {
    const int rows = table.size(0), width = table.size(1), count = ids.numel();
    auto new_table = torch::zeros_like(table), new_accumulator = torch::empty_like(accumulator);
    sum_kernel<<<(count + 7) / 8, 256>>>(ids.data_ptr<int>(), gradients.data_ptr<float>(), new_table.data_ptr<float>(),
                                         count, width);
    update_kernel<<<(rows + 7) / 8, 256>>>(table.data_ptr<float>(), accumulator.data_ptr<float>(),
                                           new_table.data_ptr<float>(), new_accumulator.data_ptr<float>(), rows, width,
                                           rate, eps);
    return {new_table, new_accumulator};
}
"""
declaration = """
std::vector<torch::Tensor> adagrad(torch::Tensor table, torch::Tensor accumulator, torch::Tensor ids,
                                   torch::Tensor gradients, double rate, double eps);
"""
extension = load_inline(name="rowwise_adagrad", cpp_sources=declaration, cuda_sources=source, functions=["adagrad"])


class ModelNew(torch.nn.Module):
    def __init__(self, learning_rate, eps):
        super().__init__()
        self.learning_rate, self.eps = learning_rate, eps

    def forward(self, table, accumulator, ids, gradients):
        return tuple(extension.adagrad(table, accumulator, ids, gradients, self.learning_rate, self.eps))
