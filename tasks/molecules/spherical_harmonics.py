import math

import torch
import torch.nn as nn
import torch.nn.functional as F

num_edges, max_degree = 4194304, 3


class Model(nn.Module):
    """Real spherical harmonics of each edge's direction, as equivariant interatomic potentials use them.

    The vectors are not zero. The harmonics are orthonormal on the sphere, have z as the polar axis and lack the
    Condon-Shortley phase. Degree n, up to `max_degree`, and order m, from -n to n, are in column n (n + 1) + m.
    Negative orders take the sine of the azimuth's multiple, and positive ones its cosine.
    """

    def __init__(self, max_degree):
        super().__init__()
        self.max_degree = max_degree

    def forward(self, vectors):
        x, y, z = F.normalize(vectors, dim=1).T.contiguous()
        columns = [None] * (self.max_degree + 1) ** 2
        cos, sin, seed = torch.ones_like(x), torch.zeros_like(x), math.sqrt(0.25 / math.pi)
        for m in range(self.max_degree + 1):
            if m:
                cos, sin = x * cos - y * sin, x * sin + y * cos
                seed *= math.sqrt((2 * m + 1) / (2 * m) * (2 if m == 1 else 1))
            older, legendre = 0.0, seed
            for n in range(m, self.max_degree + 1):
                if n > m:
                    gain = math.sqrt((4 * n * n - 1) / (n * n - m * m))
                    lag = math.sqrt(((n - 1) ** 2 - m * m) / (4 * (n - 1) ** 2 - 1))
                    older, legendre = legendre, gain * (z * legendre - lag * older)
                columns[n * (n + 1) + m] = legendre * cos
                if m:
                    columns[n * (n + 1) - m] = legendre * sin
        return torch.stack(columns, dim=1)


def get_inputs():
    return [2 * torch.randn(num_edges, 3)]


def get_init_inputs():
    return [max_degree]
