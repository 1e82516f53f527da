"""A block for each tile of a map, held with its halo in shared memory. Both boxes are summed one axis at a time."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr int TILE = 32, ROWS = 8;

__device__ int cells_within(int radius, int column, int width) {
    return (2 * radius + 1) * (min(column + radius, width - 1) - max(column - radius, 0) + 1);
}

__global__ void cfar_kernel(const short* level, short* floors, bool* detected, int height, int width, int reach,
                            int guard, int margin) {
    extern __shared__ int cells[];
    const int side = TILE + 2 * reach, x = threadIdx.x;
    int* outer = cells + side * side;
    int* inner = outer + side * TILE;
    const size_t map = size_t(blockIdx.x) * height * width;
    const int top = blockIdx.z * TILE, left = blockIdx.y * TILE;
    for (int y = threadIdx.y; y < side; y += ROWS) {
        const int row = (top + y - reach + height) % height;
        for (int at = x; at < side; at += TILE) {
            const int column = left + at - reach;
            // No level is negative, so a zero neither adds to a sum nor hides a peak.
            cells[y * side + at] = column >= 0 && column < width ? level[map + row * width + column] : 0;
        }
    }
    __syncthreads();
    for (int y = threadIdx.y; y < side; y += ROWS) {
        const int* centre = cells + y * side + x + reach;
        int sum = centre[0];
        for (int d = 1; d <= guard; d++) sum += centre[-d] + centre[d];
        inner[y * TILE + x] = sum;
        for (int d = guard + 1; d <= reach; d++) sum += centre[-d] + centre[d];
        outer[y * TILE + x] = sum;
    }
    __syncthreads();
    const int column = left + x;
    if (column >= width) return;
    const int count = cells_within(reach, column, width) - cells_within(guard, column, width);
    for (int y = threadIdx.y; y < TILE && top + y < height; y += ROWS) {
        int sum = 0;
        for (int d = -reach; d <= reach; d++) sum += outer[(y + reach + d) * TILE + x];
        for (int d = -guard; d <= guard; d++) sum -= inner[(y + reach + d) * TILE + x];
        const int noise = sum / count;
        const int* centre = cells + (y + reach) * side + x + reach;
        bool found = centre[0] > noise + margin;
        for (int near = 0; found && near < 9; near++) found = centre[(near / 3 - 1) * side + near % 3 - 1] <= centre[0];
        const size_t at = map + (top + y) * width + column;
        floors[at] = noise;
        detected[at] = found;
    }
}

std::vector<torch::Tensor> cfar_detection(torch::Tensor level, int reach, int guard, int margin) {
    const int height = level.size(1), width = level.size(2), side = TILE + 2 * reach;
    auto floors = torch::empty_like(level);
    auto detected = torch::empty(level.sizes(), level.options().dtype(torch::kBool));
    const dim3 grid(level.size(0), (width + TILE - 1) / TILE, (height + TILE - 1) / TILE), block(TILE, ROWS);
    const size_t shared = side * (side + 2 * TILE) * sizeof(int);
    cfar_kernel<<<grid, block, shared>>>(level.data_ptr<short>(), floors.data_ptr<short>(), detected.data_ptr<bool>(),
                                         height, width, reach, guard, margin);
    return {floors, detected};
}
"""
declaration = "std::vector<torch::Tensor> cfar_detection(torch::Tensor level, int reach, int guard, int margin);"
extension = load_inline(
    name="cfar_detection", cpp_sources=declaration, cuda_sources=source, functions=["cfar_detection"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, reach, guard, margin):
        super().__init__()
        self.reach, self.guard, self.margin = reach, guard, margin

    def forward(self, level):
        return tuple(extension.cfar_detection(level, self.reach, self.guard, self.margin))
