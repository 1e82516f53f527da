"""Eight lanes for each atom, so that its list is read in whole sectors and no atomics are needed."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
constexpr int LANES = 8, THREADS = 256;

__global__ void forces_kernel(const float* positions, const int* types, const int* neighbours, const float* sigma,
                              const float* epsilon, float* forces, float* energies, int atoms, int width, float box,
                              float cutoff) {
    const int wanted = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES, lane = threadIdx.x % LANES;
    // Spare lanes repeat the last atom, since they must take part in the shuffles.
    const int atom = min(wanted, atoms - 1);
    const float own[3] = {positions[3 * atom], positions[3 * atom + 1], positions[3 * atom + 2]};
    const float own_sigma = sigma[types[atom]], own_epsilon = epsilon[types[atom]];
    const float per_box = 1 / box, per_cutoff = 1 / cutoff;
    float sums[4] = {0, 0, 0, 0};
    for (int slot = lane; slot < width; slot += LANES) {
        const int other = neighbours[size_t(atom) * width + slot];
        if (other < 0) break;
        float delta[3], squared = 0;
        for (int a = 0; a < 3; ++a) {
            delta[a] = own[a] - positions[3 * other + a];
            delta[a] -= box * rintf(delta[a] * per_box);
            squared += delta[a] * delta[a];
        }
        if (squared >= cutoff * cutoff) continue;
        const int type = types[other];
        const float per_r = rsqrtf(squared), size = 0.5f * (own_sigma + sigma[type]);
        const float depth = 4 * sqrtf(own_epsilon * epsilon[type]);
        float inner = size * per_r, outer = size * per_cutoff;
        inner *= inner * inner;
        inner *= inner;
        outer *= outer * outer;
        outer *= outer;
        const float shift = 6 * outer * (2 * outer - 1) * per_cutoff;
        const float repulsion = depth * (6 * inner * (2 * inner - 1) * per_r - shift) * per_r;
        for (int a = 0; a < 3; ++a) sums[a] += repulsion * delta[a];
        sums[3] += depth * (inner * (inner - 1) - outer * (outer - 1) + (squared * per_r - cutoff) * shift);
    }
    for (int a = 0; a < 4; ++a)
        for (int step = LANES / 2; step; step >>= 1) sums[a] += __shfl_xor_sync(0xffffffff, sums[a], step);
    if (lane || wanted >= atoms) return;
    for (int a = 0; a < 3; ++a) forces[3 * atom + a] = sums[a];
    energies[atom] = 0.5f * sums[3];
}

std::vector<torch::Tensor> interact(torch::Tensor positions, torch::Tensor types, torch::Tensor neighbours,
                                    torch::Tensor sigma, torch::Tensor epsilon, double box, double cutoff) {
    const int atoms = positions.size(0), per_block = THREADS / LANES;
    auto forces = torch::empty_like(positions);
    auto energies = torch::empty({atoms}, positions.options());
    forces_kernel<<<(atoms + per_block - 1) / per_block, THREADS>>>(
        positions.data_ptr<float>(), types.data_ptr<int>(), neighbours.data_ptr<int>(), sigma.data_ptr<float>(),
        epsilon.data_ptr<float>(), forces.data_ptr<float>(), energies.data_ptr<float>(), atoms, neighbours.size(1),
        box, cutoff);
    return {forces, energies};
}
"""
declaration = """
std::vector<torch::Tensor> interact(torch::Tensor positions, torch::Tensor types, torch::Tensor neighbours,
                                    torch::Tensor sigma, torch::Tensor epsilon, double box, double cutoff);
"""
extension = load_inline(
    name="lennard_jones_forces", cpp_sources=declaration, cuda_sources=source, functions=["interact"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, num_types, box, cutoff):
        super().__init__()
        self.box, self.cutoff = box, cutoff
        self.sigma, self.epsilon = (torch.nn.Parameter(torch.empty(num_types)) for _ in range(2))

    def forward(self, positions, types, neighbours):
        return extension.interact(positions, types, neighbours, self.sigma, self.epsilon, self.box, self.cutoff)
