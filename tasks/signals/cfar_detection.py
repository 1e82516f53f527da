import torch
import torch.nn as nn
import torch.nn.functional as F

num_maps, doppler_bins, range_bins, reach = 192, 256, 1024, 6


class Model(nn.Module):
    """Cell-averaging constant-false-alarm-rate detection in radar maps.

    `level` is int16 (maps, Doppler bins, range bins): log power in fixed point, in [0, 8192). A cell's noise floor is
    the mean, rounded down, of the cells that are at most `reach` away along both axes and more than `guard` away along
    at least one. The Doppler axis wraps round, and is longer than the window. Cells beyond the ends of the range axis
    are not counted. A cell is detected if it exceeds its floor by more than `margin` and none of its eight neighbours
    exceeds it. Returns the floors as int16 and the detections as bool.
    """

    def __init__(self, reach, guard, margin):
        super().__init__()
        self.reach, self.guard, self.margin = reach, guard, margin

    def ring_sum(self, cells):
        return (box_sum(cells, self.reach) - box_sum(cells, self.guard)).int()

    def forward(self, level):
        # Pooling needs floats, in which these sums are exact.
        cells = level.float()
        floor = self.ring_sum(cells) // self.ring_sum(torch.ones_like(cells[:1]))
        highest = F.max_pool2d(wrapped(cells, 1), 3, stride=1, padding=(0, 1))
        return floor.short(), (level > floor + self.margin) & (cells == highest)


def wrapped(cells, radius):
    return torch.cat([cells[:, -radius:], cells, cells[:, :radius]], dim=1)


def box_sum(cells, radius):
    side = 2 * radius + 1
    columns = F.avg_pool2d(wrapped(cells, radius), (side, 1), stride=1, divisor_override=1)
    return F.avg_pool2d(columns, (1, side), stride=1, padding=(0, radius), divisor_override=1)


def get_inputs():
    shape = (num_maps, doppler_bins, range_bins)
    clutter = 3000 + 1500 * torch.rand(num_maps, 1, 1) - torch.linspace(0, 900, range_bins)
    speckle = 256 * torch.log2(1e-4 - torch.log1p(-torch.rand(shape)))
    echoes = 2500 * (1 - 50 * torch.rand(shape)).clamp(min=0)
    return [(clutter + speckle + echoes).clamp(0, 8191).short()]


def get_init_inputs():
    return [reach, 2, 700]
