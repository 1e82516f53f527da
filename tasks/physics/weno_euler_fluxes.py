import torch
import torch.nn as nn
import torch.nn.functional as F

num_lines, num_cells = 4096, 2048

FIXED_INPUTS = ["primitives"]


def weno(a, b, c, d, e):
    """The value at the face between c and d, from the side of c, with the weights of Jiang and Shu."""
    rough = (
        13 / 12 * (a - 2 * b + c).square() + 0.25 * (a - 4 * b + 3 * c).square(),
        13 / 12 * (b - 2 * c + d).square() + 0.25 * (b - d).square(),
        13 / 12 * (c - 2 * d + e).square() + 0.25 * (3 * c - 4 * d + e).square(),
    )
    w0, w1, w2 = (ideal / (1e-6 + each).square() for ideal, each in zip((0.1, 0.6, 0.3), rough, strict=True))
    blend = w0 * (2 * a - 7 * b + 11 * c) + w1 * (5 * c + 2 * d - b) + w2 * (2 * c + 5 * d - e)
    return blend / (6 * (w0 + w1 + w2))


class Model(nn.Module):
    """The net flux of mass, momentum and energy into each cell of an ideal gas, along independent periodic lines.

    `primitives` has planes of density, velocity and pressure, with shocks and supersonic flow. Each is reconstructed
    on both sides of every face by fifth-order WENO, which leaves density and pressure positive. The flux through a
    face is HLLC's, with Davis's estimates of the wave speeds.
    """

    def __init__(self, gamma):
        super().__init__()
        self.gamma = gamma

    def forward(self, primitives):
        cells = F.pad(primitives, (3, 3), mode="circular").unfold(2, 6, 1).unbind(3)
        left, right = weno(*(torch.stack((cells[k], cells[5 - k])) for k in range(5)))
        (rho_l, u_l, p_l), (rho_r, u_r, p_r) = left, right
        sound_l, sound_r = (self.gamma * p_l / rho_l).sqrt(), (self.gamma * p_r / rho_r).sqrt()
        slow, fast = torch.minimum(u_l - sound_l, u_r - sound_r), torch.maximum(u_l + sound_l, u_r + sound_r)
        mass_l, mass_r = rho_l * (slow - u_l), rho_r * (fast - u_r)
        contact = (p_r - p_l + mass_l * u_l - mass_r * u_r) / (mass_l - mass_r)
        from_left = contact >= 0
        (rho, u, p), wave = torch.where(from_left, left, right), torch.where(from_left, slow, fast)
        momentum = rho * u
        energy, mass = p / (self.gamma - 1) + 0.5 * momentum * u, rho * (wave - u)
        star = torch.stack((torch.ones_like(u), contact, energy / rho + (contact - u) * (contact + p / mass)))
        jump = mass / (wave - contact) * star - torch.stack((rho, momentum, energy))
        flux = torch.stack((momentum, momentum * u + p, (energy + p) * u))
        flux = flux + torch.where(from_left, slow.clamp(max=0), fast.clamp(min=0)) * jump
        return flux[..., :-1] - flux[..., 1:]


def get_inputs():
    shocks = (torch.rand(num_lines, num_cells) < 0.03) * torch.randn(3, num_lines, num_cells)
    density, velocity, pressure = (2 * shocks + 0.3 * torch.rand(3, num_lines, num_cells)).cumsum(2).sin()
    return [torch.stack((1 + 0.29 * density, 1.8 * velocity, 1 + 0.29 * pressure))]


def get_init_inputs():
    return [1.4]
