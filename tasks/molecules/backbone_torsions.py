import torch
import torch.nn as nn
import torch.nn.functional as F

num_frames, num_residues = 20000, 306

FIXED_INPUTS = ["backbone"]


class Model(nn.Module):
    """Cosine and sine of the torsion angles phi, psi and omega of each residue, in each frame of a trajectory.

    `backbone` has the positions of each residue's N, CA and C atoms, which form one chain. No three atoms in a row are
    near a line. Signs follow IUPAC. The first residue's phi and the last one's psi and omega don't exist, and both of
    their features are zero.
    """

    def forward(self, backbone):
        bonds = backbone.flatten(1, 2).diff(dim=1)
        normals = F.normalize(torch.linalg.cross(bonds[:, :-1], bonds[:, 1:]), dim=-1)
        before, after, axis = normals[:, :-1], normals[:, 1:], F.normalize(bonds[:, 1:-1], dim=-1)
        cos, sin = (before * after).sum(-1), (torch.linalg.cross(before, after) * axis).sum(-1)
        return F.pad(torch.stack((cos, sin), dim=-1), (0, 0, 1, 2)).unflatten(1, (-1, 3))


def get_inputs():
    # Each bond leans on another axis than the one before it, which keeps bond angles away from 0 and 180 degrees.
    signs = 2 * torch.randint(0, 2, (num_frames, num_residues, 3, 1)) - 1
    bonds = 1.4 * signs * torch.eye(3) + torch.empty(num_frames, num_residues, 3, 3).uniform_(-0.45, 0.45)
    return [bonds.flatten(1, 2).cumsum(1).unflatten(1, (-1, 3))]


def get_init_inputs():
    return []
