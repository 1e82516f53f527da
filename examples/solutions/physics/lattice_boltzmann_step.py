"""A thread for each cell pulls its nine populations and collides them in registers."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_fp16.h>

__global__ void step_kernel(const __half* in, const bool* solid, __half* out, int height, int width, float relaxation) {
    const int down[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1}, across[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
    const int opposite[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
    const int row = blockIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= width) return;
    const size_t plane = size_t(height) * width, cell = size_t(row) * width + column;
    const int rows[3] = {row ? row - 1 : height - 1, row, row + 1 < height ? row + 1 : 0};
    const int columns[3] = {column ? column - 1 : width - 1, column, column + 1 < width ? column + 1 : 0};
    float f[9], excess = 0, v = 0, u = 0;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const size_t from = size_t(rows[1 - down[i]]) * width + columns[1 - across[i]];
        f[i] = __half2float(in[solid[from] ? opposite[i] * plane + cell : i * plane + from]);
        excess += f[i];
        v += down[i] * f[i];
        u += across[i] * f[i];
    }
    const float density = 1 + excess;
    v /= density;
    u /= density;
    const bool wall = solid[cell];
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const float weight = i == 0 ? 4.0f / 9 : i < 5 ? 1.0f / 9 : 1.0f / 36, along = down[i] * v + across[i] * u;
        const float equilibrium = weight * (excess + density * (along * (3 + 4.5f * along) - 1.5f * (v * v + u * u)));
        out[i * plane + cell] = __float2half(wall ? 0.0f : f[i] + relaxation * (equilibrium - f[i]));
    }
}

torch::Tensor step(torch::Tensor populations, torch::Tensor solid, double relaxation) {
    const int height = solid.size(0), width = solid.size(1);
    auto out = torch::empty_like(populations);
    step_kernel<<<dim3((width + 127) / 128, height), 128>>>(static_cast<const __half*>(populations.data_ptr()),
        solid.data_ptr<bool>(), static_cast<__half*>(out.data_ptr()), height, width, relaxation);
    return out;
}
"""
declaration = "torch::Tensor step(torch::Tensor populations, torch::Tensor solid, double relaxation);"
extension = load_inline(name="lattice_boltzmann_step", cpp_sources=declaration, cuda_sources=source, functions=["step"])


class ModelNew(torch.nn.Module):
    def __init__(self, relaxation):
        super().__init__()
        self.relaxation = relaxation

    def forward(self, populations, solid):
        return extension.step(populations, solid, self.relaxation)
