import math

import torch
import torch.nn as nn

num_underlyings, num_options = 4096, 2048

FIXED_INPUTS = ["spot", "strike", "expiry", "volatility"]


class Model(nn.Module):
    """Black-Scholes price, delta, gamma, vega, theta and rho of European calls and puts, without dividends.

    `spot` has a price for each underlying, and the other inputs have a row of options on it. Prices, years to expiry
    and volatilities are positive. Theta is per year, and vega and rho are per unit of volatility and of the rate.
    """

    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def forward(self, spot, strike, expiry, volatility, is_call):
        spot, sign = spot[:, None], 2 * is_call.to(spot.dtype) - 1
        deviation = volatility * expiry.sqrt()
        d1 = ((spot / strike).log() + self.rate * expiry) / deviation + 0.5 * deviation
        density = torch.exp(-0.5 * d1.square()) / math.sqrt(2 * math.pi)
        delta = sign * torch.special.ndtr(sign * d1)
        borrowed = sign * strike * torch.exp(-self.rate * expiry) * torch.special.ndtr(sign * (d1 - deviation))
        vega = spot * density * expiry.sqrt()
        theta = -0.5 * vega * volatility / expiry - self.rate * borrowed
        return spot * delta - borrowed, delta, density / (spot * deviation), vega, theta, expiry * borrowed


def get_inputs():
    shape = (num_underlyings, num_options)
    spot = 40 + 160 * torch.rand(num_underlyings)
    strike = spot[:, None] * torch.exp(0.2 * torch.randn(shape))
    return [spot, strike, 0.05 + 2 * torch.rand(shape), 0.1 + 0.6 * torch.rand(shape), torch.rand(shape) < 0.5]


def get_init_inputs():
    return [0.04]
