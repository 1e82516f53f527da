import torch
import torch.nn as nn

batch, num_points, num_centres, group_size = 16, 16384, 2048, 32

FIXED_INPUTS = ["points", "centres"]


class Model(nn.Module):
    """The grouping step of PointNet++: for each centre, the first points of its cloud that lie within a radius.

    Indices are in rising order. A ball with more than group_size points keeps the first, one with fewer repeats its
    first in the slots left, and an empty one gets -1 throughout. Points are in no order, and their density varies.
    """

    def __init__(self, radius, group_size):
        super().__init__()
        self.radius, self.group_size = radius, group_size

    def forward(self, points, centres):
        count = points.shape[1]
        squared = (centres[:, :, None, 0] - points[:, None, :, 0]).square_()
        for axis in (1, 2):
            squared += (centres[:, :, None, axis] - points[:, None, :, axis]).square_()
        indices = torch.arange(count, dtype=torch.int32, device=points.device)
        members = torch.where(squared < self.radius**2, indices, count).topk(self.group_size, largest=False).values
        members = torch.where(members == count, members[..., :1], members)
        return members.masked_fill(members == count, -1)


def get_inputs():
    return [torch.rand(batch, num_points, 3) ** 1.5, 1.2 * torch.rand(batch, num_centres, 3) - 0.1]


def get_init_inputs():
    return [round((0.25 * group_size / num_points) ** (1 / 3), 3), group_size]
