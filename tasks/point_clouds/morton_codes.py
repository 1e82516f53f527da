import torch
import torch.nn as nn

batch, num_points, depth = 16, 1048576, 16


class Model(nn.Module):
    """The Z-order key of each point's cell in an octree, by which point clouds are serialised.

    The octree halves the cube from -half_side to half_side depth times, at most 21, and half_side is a power of two.
    A cell includes its lower faces, and a point outside the cube gets the nearest cell. Bit b of the cell's number
    along x, y and z goes to bit 3 b, 3 b + 1 and 3 b + 2 of the key.
    """

    def __init__(self, depth, half_side):
        super().__init__()
        self.depth, self.half_side = depth, half_side

    def forward(self, points):
        half = 1 << (self.depth - 1)
        cell = (points * (half / self.half_side)).floor().clamp(-half, half - 1).long() + half
        cell = (cell | (cell << 32)) & 0x001F00000000FFFF
        cell = (cell | (cell << 16)) & 0x001F0000FF0000FF
        cell = (cell | (cell << 8)) & 0x100F00F00F00F00F
        cell = (cell | (cell << 4)) & 0x10C30C30C30C30C3
        cell = (cell | (cell << 2)) & 0x1249249249249249
        return cell[..., 0] | (cell[..., 1] << 1) | (cell[..., 2] << 2)


def get_inputs():
    return [25 * torch.randn(batch, num_points, 3)]


def get_init_inputs():
    return [depth, 64.0]
