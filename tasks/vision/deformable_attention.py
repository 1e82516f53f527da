import math

import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_queries, map_size, head_dim = 4, 21760, 128, 32
num_heads, num_levels, num_points = 8, 4, 4
level_sizes = [math.ceil(map_size / 2**level) for level in range(num_levels)]

FIXED_INPUTS = ["locations"]


class Model(nn.Module):
    """Multi-scale deformable attention: each query and head mixes a few bilinear samples from each level of a pyramid.

    `values` is float16 (batch, pixels, heads, head_dim): square maps with sides `level_sizes`, row by row, one after
    another. `locations` is float32 (batch, queries, heads, levels, points, 2), as (x, y), where 0 and 1 are a map's
    outer edges. They may lie outside, where maps are zero. `logits` is float16 (batch, queries, heads, levels, points),
    and its softmax runs over levels and points together. The result is float16 (batch, queries, heads * head_dim).
    """

    def __init__(self, level_sizes):
        super().__init__()
        self.level_sizes = level_sizes

    def forward(self, values, locations, logits):
        batch, _, heads, _ = values.shape
        maps = values.float().permute(0, 2, 3, 1).flatten(0, 1).split([side**2 for side in self.level_sizes], dim=2)
        grids = (2 * locations.float() - 1).transpose(1, 2).flatten(0, 1)
        weights = logits.float().flatten(3).softmax(3).view_as(logits).transpose(1, 2).flatten(0, 1)
        mixed = 0
        for level, side in enumerate(self.level_sizes):
            samples = F.grid_sample(maps[level].unflatten(2, (side, side)), grids[:, :, level], align_corners=False)
            mixed = mixed + (samples * weights[:, None, :, level]).sum(3)
        return mixed.unflatten(0, (batch, heads)).flatten(1, 2).transpose(1, 2).to(values.dtype).contiguous()


def get_inputs():
    shape = (batch, num_queries, num_heads, num_levels, num_points)
    anchors = torch.rand(batch, num_queries, 1, 1, 1, 2)
    spread = (3 / map_size * 2 ** torch.arange(num_levels)).view(-1, 1, 1)
    return [
        torch.randn(batch, sum(side**2 for side in level_sizes), num_heads, head_dim, dtype=torch.float16),
        anchors + spread * torch.randn(*shape, 2),
        torch.randn(shape, dtype=torch.float16),
    ]


def get_init_inputs():
    return [level_sizes]
