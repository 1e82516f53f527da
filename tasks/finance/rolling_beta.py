import torch
import torch.nn as nn
import torch.nn.functional as F

num_assets, num_periods, window = 10000, 2520, 63


class Model(nn.Module):
    """Each asset's beta to the market and its correlation with it, over a sliding window.

    `returns` has a row for each asset and `market` a value for each period. Neither is constant over a window. Both
    results have a column for each full window, in order of time, and moments are about the window's own means.
    """

    def __init__(self, window):
        super().__init__()
        self.window = window

    def mean(self, series):
        total = F.pad(series.cumsum(-1), (1, 0))
        return (total[..., self.window :] - total[..., : -self.window]) / self.window

    def forward(self, returns, market):
        asset_mean, market_mean = self.mean(returns), self.mean(market)
        covariance = self.mean(returns * market) - asset_mean * market_mean
        asset_variance = self.mean(returns.square()) - asset_mean.square()
        market_variance = self.mean(market.square()) - market_mean.square()
        return covariance / market_variance, covariance * (asset_variance * market_variance).rsqrt()


def get_inputs():
    market = 0.001 + 0.01 * torch.randn(num_periods)
    own = (0.005 + 0.02 * torch.rand(num_assets, 1)) * torch.randn(num_assets, num_periods)
    return [(0.8 + 0.5 * torch.randn(num_assets, 1)) * market + own, market]


def get_init_inputs():
    return [window]
