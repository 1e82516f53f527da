"""A thread for each environment, which walks back through its column of each CuTe tensor."""

import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cute/tensor.hpp>

template <typename T> __device__ auto column_of(T* data, int steps, int envs, int env) {
    const auto all = cute::make_tensor(cute::make_gmem_ptr(data), cute::make_shape(steps, envs), cute::LayoutRight{});
    return cute::make_tensor(all.data() + env, cute::get<0>(all.layout()));
}

__global__ void advantage_kernel(const float* all_rewards, const float* all_values, const bool* all_done,
                                 float* all_advantages, float* all_targets, int steps, int envs, float discount,
                                 float trace_decay) {
    const int env = blockIdx.x * blockDim.x + threadIdx.x;
    if (env >= envs) return;
    const auto rewards = column_of(all_rewards, steps, envs, env), values = column_of(all_values, steps + 1, envs, env);
    const auto done = column_of(all_done, steps, envs, env);
    auto advantages = column_of(all_advantages, steps, envs, env), targets = column_of(all_targets, steps, envs, env);
    float advantage = 0, next_value = values(steps);
    for (int step = steps - 1; step >= 0; --step) {
        const float value = values(step), carried = done(step) ? 0 : discount;
        advantage = rewards(step) + carried * (next_value + trace_decay * advantage) - value;
        advantages(step) = advantage;
        targets(step) = advantage + value;
        next_value = value;
    }
}

std::vector<torch::Tensor> estimate(torch::Tensor rewards, torch::Tensor values, torch::Tensor done, double discount,
                                    double trace_decay) {
    auto advantages = torch::empty_like(rewards), targets = torch::empty_like(rewards);
    const int steps = rewards.size(0), envs = rewards.size(1);
    advantage_kernel<<<(envs + 127) / 128, 128>>>(rewards.data_ptr<float>(), values.data_ptr<float>(),
                                                  done.data_ptr<bool>(), advantages.data_ptr<float>(),
                                                  targets.data_ptr<float>(), steps, envs, discount, trace_decay);
    return {advantages, targets};
}
"""
declaration = "std::vector<torch::Tensor> estimate(torch::Tensor, torch::Tensor, torch::Tensor, double, double);"
extension = load_inline(
    name="advantage_estimation",
    cpp_sources=declaration,
    cuda_sources=source,
    functions=["estimate"],
    extra_cuda_cflags=["-gencode=arch=compute_90a,code=sm_90a"],
)


class ModelNew(torch.nn.Module):
    def __init__(self, discount, trace_decay):
        super().__init__()
        self.discount, self.trace_decay = discount, trace_decay

    def forward(self, rewards, values, done):
        return tuple(extension.estimate(rewards, values, done, self.discount, self.trace_decay))
