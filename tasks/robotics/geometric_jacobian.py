import math

import torch
import torch.nn as nn

batch, num_joints = 1500000, 7


class Model(nn.Module):
    """Tool position and geometric Jacobian of a serial arm of revolute joints, in the base frame.

    The arm is given by standard Denavit-Hartenberg parameters: a joint turns about z by its angle, which may be any
    number of radians, moves along z by `offset` and along x by `length`, then turns about x by `twist`. Each Jacobian
    has a column for each joint: the tool's linear velocity above its angular velocity.
    """

    def __init__(self, num_joints):
        super().__init__()
        self.offset = nn.Parameter(torch.empty(num_joints).uniform_(-0.4, 0.4))
        self.length = nn.Parameter(torch.empty(num_joints).uniform_(0.1, 0.5))
        self.twist = nn.Parameter(torch.empty(num_joints).uniform_(-math.pi, math.pi))

    def forward(self, angles):
        x, y, z = torch.eye(3, dtype=angles.dtype, device=angles.device)[:, None].expand(3, len(angles), 3)
        position = angles.new_zeros(len(angles), 3)
        cos, sin = angles.T[..., None].cos(), angles.T[..., None].sin()
        cos_twist, sin_twist = self.twist.cos(), self.twist.sin()
        axes, origins = [], []
        for j in range(angles.shape[1]):
            axes.append(z)
            origins.append(position)
            x, y = cos[j] * x + sin[j] * y, cos[j] * y - sin[j] * x
            position = position + self.offset[j] * z + self.length[j] * x
            y, z = cos_twist[j] * y + sin_twist[j] * z, cos_twist[j] * z - sin_twist[j] * y
        angular = torch.stack(axes, dim=2)
        linear = torch.linalg.cross(angular, position[..., None] - torch.stack(origins, dim=2), dim=1)
        return position, torch.cat((linear, angular), dim=1)


def get_inputs():
    return [torch.empty(batch, num_joints).uniform_(-math.pi, math.pi)]


def get_init_inputs():
    return [num_joints]
