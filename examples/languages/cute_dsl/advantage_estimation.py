"""A thread for each environment, which walks back through the steps."""

import cutlass
import torch
from cutlass import cute
from cutlass.cute.runtime import from_dlpack


@cute.kernel
def advantage_kernel(rewards, values, done, advantages, targets, discount: cutlass.Constexpr, decay: cutlass.Constexpr):
    env, (steps, envs) = cute.arch.block_idx()[0] * 128 + cute.arch.thread_idx()[0], rewards.shape
    if env < envs:
        advantage = cutlass.Float32(0)
        for back in range(steps):
            step = steps - 1 - back
            carried = discount * (1 - cutlass.Float32(done[step, env]))
            advantage = rewards[step, env] + carried * (values[step + 1, env] + decay * advantage) - values[step, env]
            advantages[step, env] = advantage
            targets[step, env] = advantage + values[step, env]


@cute.jit
def launch(rewards, values, done, advantages, targets, discount: cutlass.Constexpr, decay: cutlass.Constexpr):
    kernel = advantage_kernel(rewards, values, done, advantages, targets, discount, decay)
    kernel.launch(grid=(cute.ceil_div(rewards.shape[1], 128), 1, 1), block=(128, 1, 1))


class ModelNew(torch.nn.Module):
    def __init__(self, discount, trace_decay):
        super().__init__()
        self.constants, self.compiled = (discount, trace_decay), None

    def forward(self, rewards, values, done):
        outputs = torch.empty_like(rewards), torch.empty_like(rewards)
        tensors = [from_dlpack(each) for each in (rewards, values, done.view(torch.int8), *outputs)]
        self.compiled = self.compiled or cute.compile(launch, *tensors, *self.constants)
        self.compiled(*tensors)
        return outputs
