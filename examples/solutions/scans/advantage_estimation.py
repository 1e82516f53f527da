"""A thread for each environment walks back through time, so that a warp reads whole lines."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void advantage_kernel(const float* __restrict__ rewards, const float* __restrict__ values,
                                 const bool* __restrict__ done, float* __restrict__ advantages,
                                 float* __restrict__ targets, int steps, int envs, float discount, float trace_decay) {
    const int env = blockIdx.x * blockDim.x + threadIdx.x;
    if (env >= envs) return;
    float advantage = 0, next_value = values[size_t(steps) * envs + env];
#pragma unroll 8
    for (int step = steps - 1; step >= 0; step--) {
        const size_t at = size_t(step) * envs + env;
        const float value = values[at], carried = done[at] ? 0.0f : discount;
        advantage = rewards[at] + carried * next_value - value + carried * trace_decay * advantage;
        advantages[at] = advantage;
        targets[at] = advantage + value;
        next_value = value;
    }
}

std::vector<torch::Tensor> advantage_estimation(torch::Tensor rewards, torch::Tensor values, torch::Tensor done,
                                                double discount, double trace_decay) {
    const int steps = rewards.size(0), envs = rewards.size(1);
    auto advantages = torch::empty_like(rewards), targets = torch::empty_like(rewards);
    advantage_kernel<<<(envs + 63) / 64, 64>>>(rewards.data_ptr<float>(), values.data_ptr<float>(),
                                               done.data_ptr<bool>(), advantages.data_ptr<float>(),
                                               targets.data_ptr<float>(), steps, envs, discount, trace_decay);
    return {advantages, targets};
}
"""
declaration = """
std::vector<torch::Tensor> advantage_estimation(torch::Tensor rewards, torch::Tensor values, torch::Tensor done,
                                                double discount, double trace_decay);
"""
extension = load_inline(
    name="advantage_estimation", cpp_sources=declaration, cuda_sources=source, functions=["advantage_estimation"]
)


class ModelNew(torch.nn.Module):
    def __init__(self, discount, trace_decay):
        super().__init__()
        self.discount, self.trace_decay = discount, trace_decay

    def forward(self, rewards, values, done):
        return extension.advantage_estimation(rewards, values, done, self.discount, self.trace_decay)
