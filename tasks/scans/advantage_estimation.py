import torch
import torch.nn as nn

num_steps, num_envs = 256, 65536


class Model(nn.Module):
    """Generalised advantage estimation over a rollout of (steps, environments).

    values has one more step than rewards, for the state after the last. Where done is set the episode ended with that
    step, so neither the next value nor later advantages count. Returns the advantages and the value targets.
    """

    def __init__(self, discount, trace_decay):
        super().__init__()
        self.discount, self.trace_decay = discount, trace_decay

    def forward(self, rewards, values, done):
        discounts = (~done).to(rewards.dtype) * self.discount
        advantages = rewards + discounts * values[1:] - values[:-1]
        for step in reversed(range(len(rewards) - 1)):
            advantages[step].addcmul_(discounts[step], advantages[step + 1], value=self.trace_decay)
        return advantages, advantages + values[:-1]


def get_inputs():
    return [
        torch.randn(num_steps, num_envs),
        torch.randn(num_steps + 1, num_envs) * 2,
        torch.rand(num_steps, num_envs) < torch.rand(num_envs) ** 2 * 0.1,
    ]


def get_init_inputs():
    return [0.99, 0.95]
