import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_joints = 131072, 52

FIXED_INPUTS = ["start", "end", "fraction"]


class Model(nn.Module):
    """Spherical linear interpolation between two poses of a skeleton, along the shorter arc.

    `start` and `end` hold a unit quaternion for each pose and joint, and may be equal or opposite. `end` is negated
    where their dot product is negative. `fraction` has a value from 0 to 1 for each pose.
    """

    def forward(self, start, end, fraction):
        dot = (start * end).sum(-1, keepdim=True)
        end = torch.where(dot < 0, -end, end)
        # The floor keeps the ratios of sines defined for equal rotations.
        arc = dot.abs().clamp(max=1).acos().clamp(min=1e-6)
        t = fraction[:, None, None]
        return (torch.sin((1 - t) * arc) * start + torch.sin(t * arc) * end) / arc.sin()


def get_inputs():
    start = F.normalize(torch.randn(batch, num_joints, 4), dim=-1)
    spread = (2 * torch.rand(batch, num_joints, 1) - 0.2).clamp(min=0).square()
    end = F.normalize(start + spread * torch.randn(batch, num_joints, 4), dim=-1)
    return [start, torch.where(torch.rand(batch, num_joints, 1) < 0.3, -end, end), torch.rand(batch)]


def get_init_inputs():
    return []
