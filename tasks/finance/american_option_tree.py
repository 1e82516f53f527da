import torch
import torch.nn as nn

num_options, num_steps = 40000, 256

FIXED_INPUTS = ["spot", "strike", "expiry", "volatility"]


class Model(nn.Module):
    """Prices American calls and puts on Cox-Ross-Rubinstein binomial trees.

    Each input has a value for each option. Prices, years to expiry and volatilities are positive, and the chance of a
    move up is between 0 and 1. An option may be exercised at every node, the root included. The interest rate and
    the dividend yield are compounded continuously.
    """

    def __init__(self, num_steps, rate, dividend):
        super().__init__()
        self.num_steps, self.rate, self.dividend = num_steps, rate, dividend

    def forward(self, spot, strike, expiry, volatility, is_call):
        n = self.num_steps
        dt = expiry / n
        move = volatility * dt.sqrt()
        up, down, discount = move.exp(), (-move).exp(), torch.exp(-self.rate * dt)
        chance = (torch.exp((self.rate - self.dividend) * dt) - down) / (up - down)
        rise, fall = discount * chance, discount * (1 - chance)
        gain = spot * torch.exp(torch.arange(-n, n + 1, device=spot.device)[:, None] * move) - strike
        payoff = torch.where(is_call, gain, -gain).clamp(min=0)
        value = payoff[::2]
        for back in range(1, n + 1):
            value = torch.maximum(torch.addcmul(fall * value[:-1], rise, value[1:]), payoff[back:-back:2])
        return value[0]


def get_inputs():
    spot = 50 + 100 * torch.rand(num_options)
    strike = spot * torch.exp(0.25 * torch.randn(num_options))
    expiry, volatility = 0.1 + 1.9 * torch.rand(num_options), 0.1 + 0.5 * torch.rand(num_options)
    return [spot, strike, expiry, volatility, torch.rand(num_options) < 0.5]


def get_init_inputs():
    return [num_steps, 0.05, 0.03]
