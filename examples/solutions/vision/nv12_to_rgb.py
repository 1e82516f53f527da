"""A thread for each two-by-two block of pixels, so that its chroma is read once and its stores are in pairs."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_fp16.h>

struct Standardisation { float mean[3], scale[3]; };

__global__ void nv12_to_rgb_kernel(const uchar2* luma, const uchar2* chroma, __half2* out, int blocks, int rows,
                                   int columns, Standardisation by) {
    const int block = blockIdx.x * blockDim.x + threadIdx.x;
    if (block >= blocks) return;
    const int column = block % columns, row = block / columns % rows, frame = block / columns / rows;
    const size_t plane = size_t(2) * rows * columns;
    const uchar2 colour = chroma[block];
    const float u = (colour.x - 128) * (1.f / 224), v = (colour.y - 128) * (1.f / 224);
    const float tint[3] = {1.5748f * v, -0.1873f * u - 0.4681f * v, 1.8556f * u};
    for (int line = 0; line < 2; line++) {
        const size_t at = size_t(2 * row + line) * columns + column;
        const uchar2 pair = luma[frame * plane + at];
        const float left = (pair.x - 16) * (1.f / 219), right = (pair.y - 16) * (1.f / 219);
#pragma unroll
        for (int c = 0; c < 3; c++) {
            const float a = fminf(fmaxf(left + tint[c], 0.f), 1.f), b = fminf(fmaxf(right + tint[c], 0.f), 1.f);
            out[(3 * frame + c) * plane + at] =
                __floats2half2_rn((a - by.mean[c]) * by.scale[c], (b - by.mean[c]) * by.scale[c]);
        }
    }
}

torch::Tensor nv12_to_rgb(torch::Tensor luma, torch::Tensor chroma, std::vector<double> mean,
                          std::vector<double> deviation) {
    auto out = torch::empty({luma.size(0), 3, luma.size(1), luma.size(2)}, luma.options().dtype(torch::kFloat16));
    Standardisation by;
    for (int c = 0; c < 3; c++) by.mean[c] = mean[c], by.scale[c] = 1 / deviation[c];
    const int blocks = chroma.numel() / 2;
    nv12_to_rgb_kernel<<<(blocks + 255) / 256, 256>>>((const uchar2*)luma.data_ptr(), (const uchar2*)chroma.data_ptr(),
                                                      (__half2*)out.data_ptr(), blocks, chroma.size(1), chroma.size(2),
                                                      by);
    return out;
}
"""
declaration = """
torch::Tensor nv12_to_rgb(torch::Tensor luma, torch::Tensor chroma, std::vector<double> mean,
                          std::vector<double> deviation);
"""
extension = load_inline(name="nv12_to_rgb", cpp_sources=declaration, cuda_sources=source, functions=["nv12_to_rgb"])


class ModelNew(torch.nn.Module):
    def __init__(self, mean, std):
        super().__init__()
        self.mean, self.std = list(mean), list(std)

    def forward(self, luma, chroma):
        return extension.nv12_to_rgb(luma, chroma, self.mean, self.std)
