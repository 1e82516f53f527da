import torch
import torch.nn as nn

num_strategies, num_periods = 30000, 2520


class Model(nn.Module):
    """The largest share of its value that each strategy ever lost from an earlier peak.

    A row holds a strategy's logarithmic returns in order of time. Its value before the first return counts as a peak,
    and a strategy that never falls gives zero.
    """

    def forward(self, log_returns):
        level = log_returns.cumsum(1)
        peak = level.cummax(1).values.clamp(min=0)
        return -torch.expm1((level - peak).amin(1))


def get_inputs():
    volatility = (0.05 + 0.35 * torch.rand(num_strategies, 1)) / num_periods**0.5
    drift = 0.2 * torch.randn(num_strategies, 1) / num_periods
    return [drift + volatility * torch.randn(num_strategies, num_periods)]


def get_init_inputs():
    return []
