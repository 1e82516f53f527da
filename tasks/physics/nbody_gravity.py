import torch
import torch.nn as nn

num_systems, num_bodies = 13, 4096

FIXED_INPUTS = ["masses"]


class Model(nn.Module):
    """The gravitational acceleration of each body in independent star clusters, by direct summation.

    The force has Plummer softening, and the gravitational constant is 1. Masses are positive, or zero for tracers.
    """

    def __init__(self, softening):
        super().__init__()
        self.softening = softening

    def forward(self, positions, masses):
        delta = positions[:, None] - positions[:, :, None]
        pull = delta.norm(dim=3).square_().add_(self.softening**2).pow_(-1.5).mul_(masses[:, None])
        return delta.mul_(pull[..., None]).sum(2)


def get_inputs():
    positions = torch.randn(num_systems, num_bodies, 3) * (0.3 + torch.rand(num_systems, num_bodies, 1))
    return [positions, (2 * torch.rand(num_systems, num_bodies) - 0.1).clamp(min=0) / num_bodies]


def get_init_inputs():
    return [0.1]
