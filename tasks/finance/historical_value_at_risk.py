import torch
import torch.nn as nn

num_portfolios, num_scenarios, num_factors, tail = 65536, 1000, 64, 25


class Model(nn.Module):
    """Value at risk and expected shortfall of each portfolio, by historical simulation.

    `exposures` has a row for each portfolio and `shocks` a row for each scenario, both over the same risk factors.
    A loss is minus their dot product. Scenarios may repeat, and then count each time. Of a portfolio's `tail` largest
    losses, the value at risk is the least and the expected shortfall is the mean.
    """

    def __init__(self, tail):
        super().__init__()
        self.tail = tail

    def forward(self, exposures, shocks):
        worst = -(exposures @ shocks.T).topk(self.tail, dim=1, largest=False, sorted=False).values
        return worst.amin(1), worst.mean(1)


def get_inputs():
    exposures = torch.randn(num_portfolios, num_factors) * (0.3 + torch.rand(num_portfolios, 1))
    shocks = 0.01 * (torch.randn(num_scenarios, num_factors) + 0.5 * torch.randn(num_scenarios, 1))
    shocks = shocks * (0.7 + torch.rand(num_scenarios, 1).square())
    repeats = shocks[torch.randint(0, num_scenarios, (num_scenarios,))]
    return [exposures, torch.where(torch.rand(num_scenarios, 1) < 0.05, repeats, shocks)]


def get_init_inputs():
    return [tail]
