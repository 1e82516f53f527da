import torch
import torch.nn as nn

num_species, num_particles = 2, 2500000


class Model(nn.Module):
    """One relativistic Boris step for charged particles: their new positions and momenta.

    The first four inputs have a vector for each species and particle, with the fields already taken at the particle.
    Momenta are per unit of rest mass, and the speed of light is 1. Each species has a ratio of charge to mass.
    """

    def __init__(self, dt):
        super().__init__()
        self.dt = dt

    def forward(self, position, momentum, electric, magnetic, charge_to_mass):
        half = 0.5 * self.dt * charge_to_mass[:, None, None]
        kick = half * electric
        u = momentum + kick
        t = half * magnetic * (1 + u.square().sum(2, keepdim=True)).rsqrt()
        s = 2 * t / (1 + t.square().sum(2, keepdim=True))
        u = u + torch.linalg.cross(u + torch.linalg.cross(u, t), s) + kick
        return position + self.dt * u * (1 + u.square().sum(2, keepdim=True)).rsqrt(), u


def get_inputs():
    vectors = [torch.randn(num_species, num_particles, 3) for _ in range(4)]
    return [*vectors, (0.5 + torch.rand(num_species)) * (2 * torch.randint(0, 2, (num_species,)) - 1)]


def get_init_inputs():
    return [0.25]
