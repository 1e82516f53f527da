import math

import torch
import torch.nn as nn

batch, num_points, grid_size, channels = 8, 131072, 400, 64

FIXED_INPUTS = ["positions"]


class Model(nn.Module):
    """Pools the features of lidar points into a bird's-eye view: each pillar's maximum, and its number of points.

    A point at (x, y) is in the column floor(x / pillar_size) + grid_size // 2, and in the row given likewise by y.
    pillar_size is a power of two. Points off the grid are dropped, and an empty pillar gets zeros. The maxima are
    (batch, rows, columns, channels). Points are in no order, and crowd near the origin.
    """

    def __init__(self, grid_size, pillar_size):
        super().__init__()
        self.grid_size, self.pillar_size = grid_size, pillar_size

    def forward(self, positions, features):
        scenes, _, width = features.shape
        side, total = self.grid_size, scenes * self.grid_size**2
        cell = (positions / self.pillar_size).floor().long() + side // 2
        scene = torch.arange(scenes, device=cell.device).unsqueeze(1)
        inside = ((cell >= 0) & (cell < side)).all(-1)
        # Dropped points wrap around to some pillar, where they count for nothing.
        pillar = ((scene * side + cell[..., 1] % side) * side + cell[..., 0] % side).flatten()
        kept = features.masked_fill(~inside.unsqueeze(-1), -math.inf).flatten(0, 1)
        counts = pillar.new_zeros(total, dtype=torch.int32).index_add_(0, pillar, inside.flatten().int())
        maxima = features.new_full((total, width), -math.inf)
        maxima.scatter_reduce_(0, pillar.unsqueeze(1).expand(-1, width), kept, "amax")
        maxima.masked_fill_(counts.unsqueeze(1) == 0, 0.0)
        return maxima.view(scenes, side, side, width), counts.view(scenes, side, side)


def get_inputs():
    positions = torch.randn(batch, num_points, 2) * torch.rand(batch, num_points, 1) * grid_size / 12
    return [positions, torch.randn(batch, num_points, channels, dtype=torch.float16)]


def get_init_inputs():
    return [grid_size, 0.25]
