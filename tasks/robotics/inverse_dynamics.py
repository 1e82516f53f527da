import math

import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_joints = 2097152, 7


class Model(nn.Module):
    """Joint torques that give a serial arm its accelerations, by the recursive Newton-Euler algorithm.

    The inputs have a value for each sample and joint. Joint j lies at `origin[j]` in the frame of the link before it,
    and turns about the direction of `axis[j]`. At zero angles all frames are parallel. A link's `centre` of mass and
    its `inertia` about that centre are in its own frame. The base is fixed, and gravity points down its z axis.
    """

    def __init__(self, num_joints):
        super().__init__()
        self.axis = nn.Parameter(torch.randn(num_joints, 3))
        self.origin = nn.Parameter(0.2 * torch.randn(num_joints, 3))
        self.centre = nn.Parameter(0.1 * torch.randn(num_joints, 3))
        self.mass = nn.Parameter(0.5 + 2 * torch.rand(num_joints))
        spread = 0.15 * torch.randn(num_joints, 3, 3)
        self.inertia = nn.Parameter(spread @ spread.mT + 0.05 * torch.eye(3))

    def forward(self, angle, velocity, acceleration):
        cross = torch.linalg.cross
        axis, origin, centre = F.normalize(self.axis, dim=1)[:, None], self.origin[:, None], self.centre[:, None]
        cos, sin = angle.T[..., None].cos(), angle.T[..., None].sin()

        def turned(v, j, sign):
            along = (v * axis[j]).sum(1, keepdim=True) * axis[j]
            return along + cos[j] * (v - along) + sin[j] * cross(sign * axis[j], v)

        omega = alpha = force = moment = angle.new_zeros(1, 3)
        linear = F.pad(angle.new_full((1, 1), 9.81), (2, 0))
        loads, torques = [], []
        for j in range(angle.shape[1]):
            linear = turned(linear + cross(alpha, origin[j]) + cross(omega, cross(omega, origin[j])), j, -1)
            spin = velocity[:, j, None] * axis[j]
            omega = turned(omega, j, -1) + spin
            alpha = turned(alpha, j, -1) + acceleration[:, j, None] * axis[j] + cross(omega, spin)
            push = self.mass[j] * (linear + cross(alpha, centre[j]) + cross(omega, cross(omega, centre[j])))
            twist = alpha @ self.inertia[j] + cross(omega, omega @ self.inertia[j])
            loads.append((push, twist + cross(centre[j], push)))
        for j in reversed(range(angle.shape[1])):
            force, moment = force + loads[j][0], moment + loads[j][1]
            torques.append((moment * axis[j]).sum(1))
            force = turned(force, j, 1)
            moment = turned(moment, j, 1) + cross(origin[j], force)
        return torch.stack(torques[::-1], dim=1)


def get_inputs():
    angle = torch.empty(batch, num_joints).uniform_(-math.pi, math.pi)
    return [angle, torch.empty_like(angle).uniform_(-1.5, 1.5), 3 * torch.randn_like(angle)]


def get_init_inputs():
    return [num_joints]
