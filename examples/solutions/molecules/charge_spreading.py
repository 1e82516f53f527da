"""Four threads for each atom, one for each tap along z, so that neighbouring atomics share a sector."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__device__ float spline(float distance) {
    const float d = fabsf(distance), rest = 2 - d;
    return (d < 1 ? 4 - 3 * d * d * rest : rest * rest * rest) * (1.0f / 6);
}

__device__ int wrapped(int point, int points) {
    point %= points;
    return point < 0 ? point + points : point;
}

__global__ void spread_kernel(const float* positions, const float* charges, float* mesh, int atoms, int nx, int ny,
                              int nz) {
    const int atom = blockIdx.x * (blockDim.x / 4) + threadIdx.x / 4, tap = int(threadIdx.x % 4) - 1;
    if (atom >= atoms) return;
    const float* at = positions + 3 * size_t(atom);
    const float x = at[0] * nx, y = at[1] * ny, z = at[2] * nz;
    const int cell_x = floorf(x), cell_y = floorf(y), cell_z = floorf(z);
    const float share = charges[atom] * spline(z - (cell_z + tap));
    float* column = mesh + wrapped(cell_z + tap, nz);
    int rows[4];
    float weights[4];
    for (int j = 0; j < 4; ++j) {
        rows[j] = wrapped(cell_y + j - 1, ny);
        weights[j] = share * spline(y - (cell_y + j - 1));
    }
    for (int i = -1; i < 3; ++i) {
        const size_t plane = size_t(wrapped(cell_x + i, nx)) * ny;
        const float weight = spline(x - (cell_x + i));
        for (int j = 0; j < 4; ++j) atomicAdd(column + (plane + rows[j]) * nz, weight * weights[j]);
    }
}

torch::Tensor spread(torch::Tensor positions, torch::Tensor charges, int64_t nx, int64_t ny, int64_t nz) {
    const int atoms = charges.numel();
    auto mesh = torch::zeros({nx, ny, nz}, charges.options());
    spread_kernel<<<(atoms + 63) / 64, 256>>>(positions.data_ptr<float>(), charges.data_ptr<float>(),
                                              mesh.data_ptr<float>(), atoms, nx, ny, nz);
    return mesh;
}
"""
declaration = """
torch::Tensor spread(torch::Tensor positions, torch::Tensor charges, int64_t nx, int64_t ny, int64_t nz);
"""
extension = load_inline(name="charge_spreading", cpp_sources=declaration, cuda_sources=source, functions=["spread"])


class ModelNew(torch.nn.Module):
    def __init__(self, grid_x, grid_y, grid_z):
        super().__init__()
        self.shape = (grid_x, grid_y, grid_z)

    def forward(self, positions, charges):
        return extension.spread(positions, charges, *self.shape)
