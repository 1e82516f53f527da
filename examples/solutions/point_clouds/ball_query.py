"""A warp for each centre. It tests 32 points at a time, and a ballot keeps those inside in order."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void ball_query_kernel(const float* points, const float* centres, int* out, int balls, int balls_per_cloud,
                                  int count, int group_size, float squared_radius) {
    const int ball = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (ball >= balls) return;
    const float* cloud = points + size_t(ball / balls_per_cloud) * count * 3;
    const float x = centres[3 * ball], y = centres[3 * ball + 1], z = centres[3 * ball + 2];
    int* members = out + size_t(ball) * group_size;
    int found = 0, first = -1;
    for (int base = 0; base < count && found < group_size; base += 32) {
        const int point = base + lane;
        bool inside = false;
        if (point < count) {
            const float dx = x - cloud[3 * point], dy = y - cloud[3 * point + 1], dz = z - cloud[3 * point + 2];
            inside = dx * dx + dy * dy + dz * dz < squared_radius;
        }
        const unsigned votes = __ballot_sync(0xffffffff, inside);
        const int slot = found + __popc(votes & ((1u << lane) - 1));
        if (inside && slot < group_size) members[slot] = point;
        if (votes && !found) first = base + __ffs(votes) - 1;
        found += __popc(votes);
    }
    for (int slot = found + lane; slot < group_size; slot += 32) members[slot] = first;
}

torch::Tensor ball_query(torch::Tensor points, torch::Tensor centres, double radius, int64_t group_size) {
    const int balls = centres.size(0) * centres.size(1);
    auto out = torch::empty({centres.size(0), centres.size(1), group_size}, points.options().dtype(torch::kInt32));
    ball_query_kernel<<<(balls + 7) / 8, 256>>>(points.data_ptr<float>(), centres.data_ptr<float>(),
                                                out.data_ptr<int>(), balls, centres.size(1), points.size(1),
                                                group_size, radius * radius);
    return out;
}
"""
declaration = """
torch::Tensor ball_query(torch::Tensor points, torch::Tensor centres, double radius, int64_t group_size);
"""
extension = load_inline(name="ball_query", cpp_sources=declaration, cuda_sources=source, functions=["ball_query"])


class ModelNew(torch.nn.Module):
    def __init__(self, radius, group_size):
        super().__init__()
        self.radius, self.group_size = radius, group_size

    def forward(self, points, centres):
        return extension.ball_query(points, centres, self.radius, self.group_size)
