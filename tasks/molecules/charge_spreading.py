import math

import torch
import torch.nn as nn

num_atoms, grid_x, grid_y, grid_z = 1066628, 216, 216, 216


class Model(nn.Module):
    """Spreads point charges over a periodic mesh with cubic B-splines, the first step of particle mesh Ewald.

    Positions are in units of the box's sides, in no order, and may lie outside the box. Mesh point i of n on an axis
    is at i / n. An atom adds to the four nearest points on each axis, with the centred spline as their weights.
    """

    def __init__(self, grid_x, grid_y, grid_z):
        super().__init__()
        self.shape = (grid_x, grid_y, grid_z)

    def forward(self, positions, charges):
        taps = torch.arange(-1, 3, device=positions.device)
        index, share = taps.new_zeros(len(charges), 1), charges[:, None]
        for axis, points in enumerate(self.shape):
            scaled = positions[:, axis] * points
            below = scaled.floor()
            t = scaled - below
            s = 1 - t
            weights = torch.stack((s**3, 4 - 3 * t * t * (2 - t), 4 - 3 * s * s * (2 - s), t**3), dim=1) / 6
            nearest = (below.long()[:, None] + taps) % points
            index = (index[:, :, None] * points + nearest[:, None]).flatten(1)
            share = (share[:, :, None] * weights[:, None]).flatten(1)
        mesh = charges.new_zeros(math.prod(self.shape))
        return mesh.index_add_(0, index.flatten(), share.flatten()).view(self.shape)


def get_inputs():
    # With few digits, a position scales to the mesh exactly, and rounding doesn't grow with the mesh.
    positions = torch.randint(-1600, 18000, (num_atoms, 3)) / 16384
    return [positions, 2 * torch.rand(num_atoms) - 1]


def get_init_inputs():
    return [grid_x, grid_y, grid_z]
