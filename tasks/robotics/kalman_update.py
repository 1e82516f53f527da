import torch
import torch.nn as nn

num_tracks, state_dim, num_readings = 400000, 9, 4

FIXED_INPUTS = ["covariance", "variance"]


class Model(nn.Module):
    """The measurement update of many Kalman filters: each track's new mean and covariance.

    A track's `covariance` is symmetric and positive definite. Each of its readings measures the dot product of the
    state with a row of its `observation` matrix, with independent noise of a positive `variance`. Readings that are
    not `valid` are left out, and a track may have no valid one.
    """

    def forward(self, mean, covariance, observation, reading, variance, valid):
        for k in range(reading.shape[1]):
            row = observation[:, k]
            projected = (covariance * row[:, None]).sum(2)
            gain = projected * (valid[:, k] / ((projected * row).sum(1) + variance[:, k]))[:, None]
            mean = mean + gain * (reading[:, k] - (row * mean).sum(1))[:, None]
            covariance = covariance - gain[:, :, None] * projected[:, None]
        return mean, covariance


def get_inputs():
    root = torch.randn(num_tracks, state_dim, state_dim)
    covariance = root @ root.mT / (2 * state_dim) + 0.1 * torch.eye(state_dim)
    return [
        torch.randn(num_tracks, state_dim),
        covariance + covariance.mT,
        torch.randn(num_tracks, num_readings, state_dim) / state_dim**0.5,
        torch.randn(num_tracks, num_readings),
        0.2 + torch.rand(num_tracks, num_readings),
        torch.rand(num_tracks, num_readings) < 0.8,
    ]


def get_init_inputs():
    return []
