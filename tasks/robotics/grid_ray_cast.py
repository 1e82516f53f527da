import math

import torch
import torch.nn as nn
import torch.nn.functional as F

map_size, num_poses, num_beams, max_range = 2000, 12000, 360, 100


class Model(nn.Module):
    """Casts a range finder's beams through an occupancy grid, and gives the step at which each is first blocked.

    `origins` has a cell of the square map, as row and column, for each pose. `beams` has, for each pose and beam, the
    offset from that cell to the beam's end, at most `max_range` along either axis. A beam takes n steps, where n is
    the larger magnitude of the two and may be zero. Step k, from 1 to n, is at k / n of the offset, with halves rounded
    up. Occupied cells and all cells off the map block a beam. A beam that is never blocked gives 0.
    """

    def __init__(self, max_range):
        super().__init__()
        self.max_range = max_range

    def forward(self, occupied, origins, beams):
        walled = F.pad(occupied, (self.max_range,) * 4, value=True)
        start = origins[:, None] + self.max_range
        steps = beams.abs().amax(2)
        half = steps.clamp(min=1)[..., None]
        whole = 2 * half
        first = torch.zeros_like(steps)
        for k in range(self.max_range, 0, -1):
            cell = start + torch.add(half, beams, alpha=2 * k) // whole
            first.masked_fill_(walled[cell[..., 0], cell[..., 1]] & (steps >= k), k)
        return first


def get_inputs():
    occupied = torch.rand(map_size, map_size) < 1.5 / max_range
    origins = torch.randint(0, map_size, (num_poses, 2), dtype=torch.int32)
    bearing = 2 * math.pi * (torch.rand(num_poses, 1) + torch.arange(num_beams) / num_beams)
    reach = (3 * max_range * torch.rand(num_poses, num_beams, 1)).clamp(max=max_range)
    return [occupied, origins, (reach * torch.stack((bearing.sin(), bearing.cos()), dim=2)).round().int()]


def get_init_inputs():
    return [max_range]
