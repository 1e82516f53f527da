"""A warp for each ray, which scans the optical thickness of 32 samples at a time."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__device__ float warp_sum(float value) {
    for (int step = 16; step; step >>= 1) value += __shfl_xor_sync(0xffffffff, value, step);
    return value;
}

__global__ void render_kernel(const float* densities, const float* colours, const float* edges, float* colour,
                              float* depth, float* weights, int rays, int samples) {
    const int ray = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (ray >= rays) return;
    const float* edge = edges + size_t(ray) * (samples + 1);
    float passed = 0, opacity = 0, distance = 0, light[3] = {};
    for (int base = 0; base < samples; base += 32) {
        const int sample = base + lane;
        const size_t at = size_t(ray) * samples + sample;
        const bool real = sample < samples;
        const float front = real ? edge[sample] : 0.f, back = real ? edge[sample + 1] : 0.f;
        const float thickness = real ? fmaxf(densities[at], 0.f) * (back - front) : 0.f;
        float through = thickness;
        for (int step = 1; step < 32; step <<= 1) {
            const float earlier = __shfl_up_sync(0xffffffff, through, step);
            if (lane >= step) through += earlier;
        }
        const float before = __shfl_up_sync(0xffffffff, through, 1);
        if (real) {
            const float weight = expf(-passed - (lane ? before : 0.f)) * -expm1f(-thickness);
            weights[at] = weight;
            opacity += weight;
            distance += weight * (front + back) / 2;
            for (int c = 0; c < 3; c++) light[c] += weight * colours[3 * at + c];
        }
        passed += __shfl_sync(0xffffffff, through, 31);
    }
    distance = warp_sum(distance);
    if (lane == 0) depth[ray] = distance;
    for (int c = 0; c < 3; c++) {
        const float over_white = 1 + warp_sum(light[c] - opacity);
        if (lane == 0) colour[3 * size_t(ray) + c] = over_white;
    }
}

std::vector<torch::Tensor> render(torch::Tensor densities, torch::Tensor colours, torch::Tensor edges) {
    const int rays = densities.size(0);
    auto colour = torch::empty({rays, 3}, densities.options()), depth = torch::empty({rays}, densities.options());
    auto weights = torch::empty_like(densities);
    render_kernel<<<(rays + 7) / 8, 256>>>(densities.data_ptr<float>(), colours.data_ptr<float>(),
                                           edges.data_ptr<float>(), colour.data_ptr<float>(), depth.data_ptr<float>(),
                                           weights.data_ptr<float>(), rays, densities.size(1));
    return {colour, depth, weights};
}
"""
declaration = "std::vector<torch::Tensor> render(torch::Tensor densities, torch::Tensor colours, torch::Tensor edges);"
extension = load_inline(name="volume_rendering", cpp_sources=declaration, cuda_sources=source, functions=["render"])


class ModelNew(torch.nn.Module):
    def forward(self, densities, colours, edges):
        return tuple(extension.render(densities, colours, edges))
