import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cuda_fp8.h>

// A warp for each row.
__global__ void quantise_kernel(const float* x, unsigned char* out, int width) {
    const size_t row = size_t(blockIdx.x) * width;
    float peak = 0;
    for (int i = threadIdx.x; i < width; i += 32) peak = fmaxf(peak, fabsf(x[row + i]));
    for (int step = 16; step; step >>= 1) peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, step));
    const float gain = 224.0f / peak;
    for (int i = threadIdx.x; i < width; i += 32) {
        const float value = x[row + i] * gain;
        out[row + i] = __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
    }
}

torch::Tensor run(torch::Tensor x) {
    auto out = torch::empty({x.size(0), x.size(1)}, x.options().dtype(torch::kFloat8_e4m3fn));
    quantise_kernel<<<x.size(0), 32>>>(x.data_ptr<float>(), static_cast<unsigned char*>(out.data_ptr()), x.size(1));
    return out;
}
"""
declaration = "torch::Tensor run(torch::Tensor x);"
ext = load_inline(name="ext", cpp_sources=declaration, cuda_sources=source, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x):
        return ext.run(x)
