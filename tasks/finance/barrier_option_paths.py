import torch
import torch.nn as nn
import torch.nn.functional as F

num_options, num_paths, num_steps = 48, 32768, 64

FIXED_INPUTS = ["noise", "spot", "strike", "barrier", "expiry", "volatility"]


class Model(nn.Module):
    """The discounted payoff of each Monte Carlo path of up-and-out calls, under geometric Brownian motion.

    `noise` has a standard normal value for each option, path and step. The other inputs have a positive value for each
    option, with the barrier above spot and strike. A path pays nothing if a step ends at or above the barrier.
    Otherwise its payoff is weighted by the chance that Brownian bridges between its steps all stay below it.
    """

    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def forward(self, noise, spot, strike, barrier, expiry, volatility):
        dt = (expiry / noise.shape[2])[:, None, None]
        variance = volatility[:, None, None].square() * dt
        level = F.pad((self.rate * dt - 0.5 * variance + variance.sqrt() * noise).cumsum(2), (1, 0))
        room = ((barrier / spot).log()[:, None, None] - level).clamp(min=0)
        survival = torch.log1p(-torch.exp(-2 / variance * room[..., :-1] * room[..., 1:])).sum(2).exp()
        payoff = (spot[:, None] * level[..., -1].exp() - strike[:, None]).clamp(min=0)
        return torch.exp(-self.rate * expiry)[:, None] * survival * payoff


def get_inputs():
    spot = 80 + 40 * torch.rand(num_options)
    strike, barrier = spot * (0.7 + 0.35 * torch.rand(num_options)), spot * (1.3 + 0.4 * torch.rand(num_options))
    expiry, volatility = 0.5 + torch.rand(num_options), 0.15 + 0.2 * torch.rand(num_options)
    return [torch.randn(num_options, num_paths, num_steps), spot, strike, barrier, expiry, volatility]


def get_init_inputs():
    return [0.04]
