import math

import torch
import torch.nn as nn
import torch.nn.functional as F

num_atoms, max_neighbours, num_species = 60000, 24, 4

FIXED_INPUTS = ["vectors"]


class Model(nn.Module):
    """The angular part of each atom's environment vector in an ANI neural network potential.

    `vectors` lead from an atom to its neighbours, in angstroms. They are not zero, and some pass the cutoff. `species`
    is each neighbour's element, or -1 in the padding at a row's end. A row may be all padding. Each unordered pair of
    neighbours adds a term for every radial shell and angular section to the sums of its unordered pair of species.
    The pairs of species are in the order of an upper triangle's rows.
    """

    def __init__(self, num_species, cutoff, eta, zeta):
        super().__init__()
        self.num_species, self.cutoff, self.eta, self.zeta = num_species, cutoff, eta, zeta
        self.register_buffer("shells", 0.9 + (cutoff - 0.9) * torch.arange(4) / 4)
        self.register_buffer("sections", math.pi * (torch.arange(8) + 0.5) / 8)

    def forward(self, vectors, species):
        atoms, width = species.shape
        j, k = torch.triu_indices(width, width, 1, device=species.device)
        r = vectors.norm(dim=2)
        unit = vectors / r[..., None]
        envelope = (0.5 + 0.5 * torch.cos(math.pi / self.cutoff * r)) * ((r < self.cutoff) & (species >= 0))
        angle = torch.acos(0.95 * (unit[:, j] * unit[:, k]).sum(2))
        angular = (0.5 + 0.5 * torch.cos(angle[..., None] - self.sections)) ** self.zeta
        radial = torch.exp(-self.eta * (0.5 * (r[:, j] + r[:, k])[..., None] - self.shells).square())
        radial *= (2 * envelope[:, j] * envelope[:, k])[..., None]
        terms = (radial[..., None] * angular[..., None, :]).flatten(2)
        kind = species.clamp(min=0).long()
        low, high = torch.minimum(kind[:, j], kind[:, k]), torch.maximum(kind[:, j], kind[:, k])
        pair = low * (2 * self.num_species - low - 1) // 2 + high
        sums = terms.new_zeros(atoms, self.num_species * (self.num_species + 1) // 2, terms.shape[2])
        return sums.scatter_add_(1, pair[..., None].expand_as(terms), terms).flatten(1)


def get_inputs():
    direction = F.normalize(torch.randn(num_atoms, max_neighbours, 3), dim=2)
    distance = 0.9 + 2.8 * torch.rand(num_atoms, max_neighbours, 1).sqrt()
    species = (num_species * torch.rand(num_atoms, max_neighbours).square()).int().clamp(max=num_species - 1)
    padding = torch.arange(max_neighbours) >= torch.randint(0, 3 * max_neighbours, (num_atoms, 1))
    return [direction * distance, species.masked_fill(padding, -1)]


def get_init_inputs():
    return [num_species, 3.5, 8.0, 32.0]
