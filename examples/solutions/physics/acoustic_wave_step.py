"""Each thread marches down a run of planes with its column in registers, and finds the rest in the cache."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr int RUN = 16;

__global__ void wave_kernel(const float* current, const float* previous, const float* courant_squared, float* out,
                            int depth, int height, int width) {
    const float weights[5] = {-205.0f / 72, 8.0f / 5, -1.0f / 5, 8.0f / 315, -1.0f / 560};
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const int first = blockIdx.z * RUN, end = min(first + RUN, depth);
    const size_t plane = size_t(height) * width, spot = size_t(y) * width + x;
    float column[9];
#pragma unroll
    for (int i = 1; i < 9; ++i) {
        const int z = first + i - 5;
        column[i] = z >= 0 && z < depth ? current[z * plane + spot] : 0.0f;
    }
    for (int z = first; z < end; ++z) {
        const size_t at = z * plane + spot;
#pragma unroll
        for (int i = 0; i < 8; ++i) column[i] = column[i + 1];
        column[8] = z + 4 < depth ? current[at + 4 * plane] : 0.0f;
        float laplacian = 3 * weights[0] * column[4];
#pragma unroll
        for (int reach = 1; reach <= 4; ++reach) {
            float ring = column[4 - reach] + column[4 + reach];
            if (x >= reach) ring += current[at - reach];
            if (x + reach < width) ring += current[at + reach];
            if (y >= reach) ring += current[at - reach * width];
            if (y + reach < height) ring += current[at + reach * width];
            laplacian += weights[reach] * ring;
        }
        out[at] = 2 * column[4] - previous[at] + courant_squared[at] * laplacian;
    }
}

torch::Tensor step(torch::Tensor current, torch::Tensor previous, torch::Tensor courant_squared) {
    const int depth = current.size(0), height = current.size(1), width = current.size(2);
    auto out = torch::empty_like(current);
    const dim3 grid((width + 31) / 32, (height + 7) / 8, (depth + RUN - 1) / RUN);
    wave_kernel<<<grid, dim3(32, 8)>>>(current.data_ptr<float>(), previous.data_ptr<float>(),
                                       courant_squared.data_ptr<float>(), out.data_ptr<float>(), depth, height, width);
    return out;
}
"""
declaration = "torch::Tensor step(torch::Tensor current, torch::Tensor previous, torch::Tensor courant_squared);"
extension = load_inline(name="acoustic_wave_step", cpp_sources=declaration, cuda_sources=source, functions=["step"])


class ModelNew(torch.nn.Module):
    def forward(self, current, previous, courant_squared):
        return extension.step(current, previous, courant_squared)
