"""A run of environments for each program, which walks back through the steps."""

import torch
import triton
import triton.language as tl


@triton.jit
def advantage_kernel(
    rewards, values, done, advantages, targets, envs, discount, trace_decay, STEPS: tl.constexpr, BLOCK: tl.constexpr
):
    env = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = env < envs
    advantage, next_value = tl.zeros((BLOCK,), tl.float32), tl.load(values + STEPS * envs + env, inside)
    for back in range(STEPS):
        at = (STEPS - 1 - back) * envs + env
        value, carried = tl.load(values + at, inside), tl.where(tl.load(done + at, inside), 0.0, discount)
        advantage = tl.load(rewards + at, inside) + carried * (next_value + trace_decay * advantage) - value
        tl.store(advantages + at, advantage, inside)
        tl.store(targets + at, advantage + value, inside)
        next_value = value


class ModelNew(torch.nn.Module):
    def __init__(self, discount, trace_decay):
        super().__init__()
        self.discount, self.trace_decay = discount, trace_decay

    def forward(self, rewards, values, done):
        (steps, envs), advantages, targets = rewards.shape, torch.empty_like(rewards), torch.empty_like(rewards)
        advantage_kernel[(triton.cdiv(envs, 128),)](
            rewards, values, done, advantages, targets, envs, self.discount, self.trace_decay, steps, 128
        )
        return advantages, targets
