"""A thread for each byte of positions. Without their signs, the bits of halves sort as their magnitudes do."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
// Returns the group's two positions, and sets `kept` to the two values.
__device__ unsigned prune(unsigned front, unsigned back, unsigned& kept) {
    const unsigned bits[4] = {front & 0xffff, front >> 16, back & 0xffff, back >> 16};
    unsigned positions = 0;
    kept = 0;
    for (int i = 3; i >= 0; i--) {
        int ahead = 0;
        for (int j = 0; j < 4; j++) {
            const unsigned own = bits[i] & 0x7fff, other = bits[j] & 0x7fff;
            ahead += other > own || (other == own && j < i);
        }
        if (ahead < 2) {
            positions = positions << 2 | i;
            kept = kept << 16 | bits[i];
        }
    }
    return positions;
}

__global__ void prune_kernel(const uint4* weight, uint2* values, unsigned char* positions, long long count) {
    const long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (at >= count) return;
    const uint4 eight = weight[at];
    uint2 kept;
    const unsigned low = prune(eight.x, eight.y, kept.x), high = prune(eight.z, eight.w, kept.y);
    values[at] = kept;
    positions[at] = low | high << 4;
}

std::vector<torch::Tensor> prune_and_pack(torch::Tensor weight) {
    auto values = torch::empty({weight.size(0), weight.size(1) / 2}, weight.options());
    auto positions = torch::empty({weight.size(0), weight.size(1) / 8}, weight.options().dtype(torch::kUInt8));
    const long long count = positions.numel();
    prune_kernel<<<(count + 255) / 256, 256>>>(static_cast<const uint4*>(weight.data_ptr()),
                                               static_cast<uint2*>(values.data_ptr()),
                                               positions.data_ptr<unsigned char>(), count);
    return {values, positions};
}
"""
declaration = "std::vector<torch::Tensor> prune_and_pack(torch::Tensor weight);"
extension = load_inline(
    name="prune_two_of_four", cpp_sources=declaration, cuda_sources=source, functions=["prune_and_pack"]
)


class ModelNew(torch.nn.Module):
    def forward(self, weight):
        return tuple(extension.prune_and_pack(weight))
