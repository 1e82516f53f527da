"""A thread walks each arm, and a warp's Jacobians are built in shared memory to be written in whole lines."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void jacobian_kernel(const float* angles, const float* offset, const float* length, const float* cos_twist,
                                const float* sin_twist, float* position, float* jacobian, int batch, int n) {
    extern __shared__ float tile[];
    // An odd pitch puts each thread's matrix in another bank.
    const int size = 6 * n, pitch = size + 1, first = blockIdx.x * blockDim.x, arm = first + threadIdx.x;
    if (arm < batch) {
        float* own = tile + threadIdx.x * pitch;
        float x[3] = {1, 0, 0}, y[3] = {0, 1, 0}, z[3] = {0, 0, 1}, p[3] = {0, 0, 0};
        for (int j = 0; j < n; ++j) {
            float s, c;
            sincosf(angles[size_t(arm) * n + j], &s, &c);
            for (int a = 0; a < 3; ++a) {
                own[a * n + j] = p[a];
                own[(3 + a) * n + j] = z[a];
                const float turned = c * y[a] - s * x[a];
                x[a] = c * x[a] + s * y[a];
                p[a] += offset[j] * z[a] + length[j] * x[a];
                y[a] = cos_twist[j] * turned + sin_twist[j] * z[a];
                z[a] = cos_twist[j] * z[a] - sin_twist[j] * turned;
            }
        }
        for (int j = 0; j < n; ++j) {
            float lever[3], axis[3];
            for (int a = 0; a < 3; ++a) {
                lever[a] = p[a] - own[a * n + j];
                axis[a] = own[(3 + a) * n + j];
            }
            own[j] = axis[1] * lever[2] - axis[2] * lever[1];
            own[n + j] = axis[2] * lever[0] - axis[0] * lever[2];
            own[2 * n + j] = axis[0] * lever[1] - axis[1] * lever[0];
        }
        for (int a = 0; a < 3; ++a) position[3 * size_t(arm) + a] = p[a];
    }
    __syncthreads();
    const int values = min(int(blockDim.x), batch - first) * size;
    for (int i = threadIdx.x; i < values; i += blockDim.x) jacobian[size_t(first) * size + i] = tile[i + i / size];
}

std::vector<torch::Tensor> solve(torch::Tensor angles, torch::Tensor offset, torch::Tensor length,
                                 torch::Tensor cos_twist, torch::Tensor sin_twist) {
    const int batch = angles.size(0), n = angles.size(1);
    auto position = torch::empty({batch, 3}, angles.options());
    auto jacobian = torch::empty({batch, 6, n}, angles.options());
    jacobian_kernel<<<(batch + 31) / 32, 32, 32 * (6 * n + 1) * sizeof(float)>>>(
        angles.data_ptr<float>(), offset.data_ptr<float>(), length.data_ptr<float>(), cos_twist.data_ptr<float>(),
        sin_twist.data_ptr<float>(), position.data_ptr<float>(), jacobian.data_ptr<float>(), batch, n);
    return {position, jacobian};
}
"""
declaration = """
std::vector<torch::Tensor> solve(torch::Tensor angles, torch::Tensor offset, torch::Tensor length,
                                 torch::Tensor cos_twist, torch::Tensor sin_twist);
"""
extension = load_inline(name="geometric_jacobian", cpp_sources=declaration, cuda_sources=source, functions=["solve"])


class ModelNew(torch.nn.Module):
    def __init__(self, num_joints):
        super().__init__()
        self.offset, self.length, self.twist = (torch.nn.Parameter(torch.empty(num_joints)) for _ in range(3))

    def forward(self, angles):
        return extension.solve(angles, self.offset, self.length, self.twist.cos(), self.twist.sin())
