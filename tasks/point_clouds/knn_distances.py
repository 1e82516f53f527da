import math

import torch
import torch.nn as nn

batch, num_points, num_neighbours = 32, 4096, 16


class Model(nn.Module):
    """The distances from each point to its nearest other points, in rising order, as outlier removal needs them.

    Cloud b is the first lengths[b] of its points, always more than num_neighbours. The others are padding: they are
    nobody's neighbours, and their own distances are zero.
    """

    def __init__(self, num_neighbours):
        super().__init__()
        self.num_neighbours = num_neighbours

    def forward(self, points, lengths):
        padding = torch.arange(points.shape[1], device=points.device) >= lengths.unsqueeze(1)
        squared = (points[:, :, None, 0] - points[:, None, :, 0]).square_()
        for axis in (1, 2):
            squared += (points[:, :, None, axis] - points[:, None, :, axis]).square_()
        squared.masked_fill_(padding.unsqueeze(1), math.inf)
        # The nearest of all is the point itself.
        nearest = squared.topk(self.num_neighbours + 1, largest=False).values[..., 1:]
        return nearest.sqrt().masked_fill(padding.unsqueeze(2), 0.0)


def get_inputs():
    points = torch.randn(batch, num_points, 3) * (0.2 + torch.rand(batch, 1, 3))
    return [points, torch.randint(num_points * 3 // 4, num_points + 1, (batch,), dtype=torch.int32)]


def get_init_inputs():
    return [num_neighbours]
