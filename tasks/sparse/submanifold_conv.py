import math

import torch
import torch.nn as nn
import torch.nn.functional as F

num_voxels, num_taps, in_channels, out_channels = 393216, 27, 64, 64


class Model(nn.Module):
    """A submanifold sparse convolution with bias and ReLU, over the occupied voxels of a scene.

    neighbours[v, t] is the voxel that lies at tap t of the filter from voxel v, or -1 where that place is empty, as
    most are. The middle tap is the voxel itself. The weight is (taps, input channels, output channels).
    """

    def __init__(self, num_taps, in_channels, out_channels):
        super().__init__()
        weight = torch.randn(num_taps, in_channels, out_channels) * math.sqrt(2 / (num_taps * in_channels))
        self.weight = nn.Parameter(weight.half())
        self.bias = nn.Parameter((0.2 * torch.randn(out_channels)).half())

    def forward(self, features, neighbours):
        # The index -1 finds the row of zeros at the end.
        patches = F.pad(features, (0, 0, 0, 1))[neighbours].flatten(1)
        return torch.addmm(self.bias, patches, self.weight.flatten(0, 1)).relu()


def get_inputs():
    voxels = torch.arange(num_voxels).unsqueeze(1)
    nearby = (voxels + torch.randint(-2000, 2001, (num_voxels, num_taps))) % num_voxels
    occupied = torch.rand(num_voxels, num_taps) < 0.8 * torch.rand(num_voxels, 1)
    neighbours = torch.where(torch.arange(num_taps) == num_taps // 2, voxels, nearby.masked_fill(~occupied, -1))
    return [torch.randn(num_voxels, in_channels, dtype=torch.float16), neighbours.int()]


def get_init_inputs():
    return [num_taps, in_channels, out_channels]
