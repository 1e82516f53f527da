import torch
import torch.nn as nn

atoms_per_side, max_neighbours, num_types = 88, 80, 4

FIXED_INPUTS = ["positions"]
SPACING = 1.125


class Model(nn.Module):
    """The Lennard-Jones force on each atom and its energy, from a neighbour list, in a periodic cubic box.

    Atoms lie in the box and don't overlap. A row of `neighbours` lists other atoms, is padded at its end with -1 and
    may be all padding. Lists need not be mutual: a row acts only on its own atom, which gets half of each pair's
    energy. Distances are to the nearest image. Types mix by the Lorentz-Berthelot rules. The potential is in its
    shifted-force form, so that both energy and force reach zero at the cutoff and stay there.
    """

    def __init__(self, num_types, box, cutoff):
        super().__init__()
        self.box, self.cutoff = box, cutoff
        self.sigma = nn.Parameter(torch.empty(num_types).uniform_(0.85, 1.0))
        self.epsilon = nn.Parameter(torch.empty(num_types).uniform_(0.5, 1.5))

    def forward(self, positions, types, neighbours):
        other = neighbours.clamp(min=0)
        delta = positions[:, None] - positions[other]
        delta -= self.box * (delta / self.box).round_()
        r = delta.norm(dim=2).masked_fill(neighbours < 0, self.cutoff)
        sigma, root = self.sigma[types], self.epsilon.sqrt()[types]
        sigma = 0.5 * (sigma[:, None] + sigma[other])
        depth = 4 * root[:, None] * root[other] * (r < self.cutoff)
        near, far = (sigma / r) ** 6, (sigma / self.cutoff) ** 6
        shift = 6 * far * (2 * far - 1) / self.cutoff
        energy = 0.5 * (depth * (near * (near - 1) - far * (far - 1) + (r - self.cutoff) * shift)).sum(1)
        repulsion = depth * (6 * near * (2 * near - 1) / r - shift) / r
        return (repulsion[..., None] * delta).sum(1), energy


def get_inputs():
    side, count = atoms_per_side, atoms_per_side**3
    atom = torch.arange(count, dtype=torch.int32)[:, None]
    x, y, z = atom // side**2, atom // side % side, atom % side
    sites = torch.cat((x, y, z), dim=1) + 0.18 * torch.rand(count, 3) + torch.rand(3)
    # With few digits, the distance across the box's edge is exact.
    sites = (sites * 4096).round() / 4096
    # Each atom lists a run from a shuffle of the other sites in the 5 x 5 x 5 block around it.
    block = (torch.randperm(124, dtype=torch.int32) + 63) % 125
    slot = torch.arange(max_neighbours, dtype=torch.int32)
    site = block[(slot + torch.randint(0, 124, (count, 1), dtype=torch.int32)) % 124]
    listed = ((x + site // 25 - 2) % side * side + (y + site // 5 % 5 - 2) % side) * side + (z + site % 5 - 2) % side
    padding = slot >= torch.randint(0, 4 * max_neighbours, (count, 1))
    types = torch.randint(0, num_types, (count,), dtype=torch.int32)
    return [sites % side * SPACING, types, listed.masked_fill(padding, -1)]


def get_init_inputs():
    return [num_types, atoms_per_side * SPACING, 2.5]
