import math

import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_rays, num_triangles = 4, 8192, 2560

FIXED_INPUTS = ["origins", "directions", "triangles"]


class Model(nn.Module):
    """Casts rays into scenes of loose triangles: the distance to each ray's first hit, and that triangle's index.

    Directions are unit vectors, and triangles are (scenes, triangles, corners, xyz). Both faces count, and so do the
    edges. A hit is at a distance above zero and below far, and a tie goes to the first triangle. A ray that hits
    nothing gets far and -1.
    """

    def __init__(self, far):
        super().__init__()
        self.far = far

    def forward(self, origins, directions, triangles):
        corner, second, third = triangles.unsqueeze(1).unbind(3)
        edge_u, edge_v = second - corner, third - corner
        normal = torch.linalg.cross(edge_u, edge_v)
        determinant = -directions @ normal.squeeze(1).mT
        offset = origins.unsqueeze(2) - corner
        distance = (offset * normal).sum(-1) / determinant
        moment = torch.linalg.cross(offset, directions.unsqueeze(2))
        u, v = (moment * edge_v).sum(-1) / determinant, -(moment * edge_u).sum(-1) / determinant
        hit = (u >= 0) & (v >= 0) & (u + v <= 1) & (distance > 0) & (distance < self.far)
        nearest, index = torch.where(hit, distance, self.far).min(-1)
        return nearest, torch.where(nearest < self.far, index, -1).int()


def get_inputs():
    spread = torch.randn(batch, num_triangles, 3, 3) * (2 / math.sqrt(num_triangles))
    triangles = torch.rand(batch, num_triangles, 1, 3) + spread
    return [torch.rand(batch, num_rays, 3), F.normalize(torch.randn(batch, num_rays, 3), dim=-1), triangles]


def get_init_inputs():
    return [1.0]
