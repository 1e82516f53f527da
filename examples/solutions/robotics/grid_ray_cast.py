"""A thread for each beam, which carries remainders in place of dividing and stops at the first wall."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
// Keeps `cell` at the rounded quotient. An offset is at most `steps` long, so one carry is enough.
__device__ void advance_axis(int& cell, int& remainder, int offset, int steps) {
    remainder += 2 * offset;
    const int carry = (remainder >= 2 * steps) - (remainder < 0);
    cell += carry;
    remainder -= 2 * steps * carry;
}

__global__ void cast_kernel(const bool* occupied, const int* origins, const int* beams, int* out, int size,
                            int count, int per_pose) {
    const int beam = blockIdx.x * blockDim.x + threadIdx.x;
    if (beam >= count) return;
    const int pose = beam / per_pose, down = beams[2 * size_t(beam)], across = beams[2 * size_t(beam) + 1];
    const int steps = max(abs(down), abs(across));
    int row = origins[2 * pose], column = origins[2 * pose + 1], row_rest = steps, column_rest = steps, first = 0;
    for (int k = 1; k <= steps; ++k) {
        advance_axis(row, row_rest, down, steps);
        advance_axis(column, column_rest, across, steps);
        if (row < 0 || row >= size || column < 0 || column >= size || occupied[size_t(row) * size + column]) {
            first = k;
            break;
        }
    }
    out[beam] = first;
}

torch::Tensor trace_beams(torch::Tensor occupied, torch::Tensor origins, torch::Tensor beams) {
    auto out = torch::empty({beams.size(0), beams.size(1)}, beams.options());
    const int count = out.numel();
    cast_kernel<<<(count + 127) / 128, 128>>>(occupied.data_ptr<bool>(), origins.data_ptr<int>(), beams.data_ptr<int>(),
                                              out.data_ptr<int>(), occupied.size(0), count, beams.size(1));
    return out;
}
"""
declaration = "torch::Tensor trace_beams(torch::Tensor occupied, torch::Tensor origins, torch::Tensor beams);"
extension = load_inline(name="grid_ray_cast", cpp_sources=declaration, cuda_sources=source, functions=["trace_beams"])


class ModelNew(torch.nn.Module):
    def __init__(self, max_range):
        super().__init__()

    def forward(self, occupied, origins, beams):
        return extension.trace_beams(occupied, origins, beams)
