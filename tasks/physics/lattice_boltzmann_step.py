import torch
import torch.nn as nn

height, width = 2560, 3840

FIXED_INPUTS = ["populations"]
VELOCITIES = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, -1), (-1, 1))
OPPOSITE = (0, 3, 4, 1, 2, 7, 8, 5, 6)
WEIGHTS = (4 / 9, *[1 / 9] * 4, *[1 / 36] * 4)


class Model(nn.Module):
    """Streaming, then a BGK collision, on a periodic D2Q9 lattice that is stored in half precision.

    `populations` has a plane for each velocity, given as steps in row and column. It holds each population less its
    lattice weight, and so does the result. Populations are positive. One that would stream out of a `solid` cell is
    replaced by the receiving cell's own opposite population. The result is zero in solid cells.
    """

    def __init__(self, relaxation):
        super().__init__()
        self.relaxation = relaxation
        self.register_buffer("velocities", torch.tensor(VELOCITIES, dtype=torch.float32))
        self.register_buffer("weights", torch.tensor(WEIGHTS)[:, None, None])

    def forward(self, populations, solid):
        arrived = [
            torch.where(solid.roll(step, (0, 1)), populations[OPPOSITE[i]], populations[i].roll(step, (0, 1)))
            for i, step in enumerate(VELOCITIES)
        ]
        f = torch.stack(arrived).to(self.weights.dtype)
        excess = f.sum(0)
        flow = torch.einsum("ia,ihw->ahw", self.velocities, f) / (1 + excess)
        along = torch.einsum("ia,ahw->ihw", self.velocities, flow)
        motion = along * (3 + 4.5 * along) - 1.5 * flow.square().sum(0)
        equilibrium = self.weights * (excess + (1 + excess) * motion)
        return torch.lerp(f, equilibrium, self.relaxation).masked_fill(solid, 0).to(populations.dtype)


def get_inputs():
    populations = torch.empty(9, height, width).uniform_(-0.7, 0.7) * torch.tensor(WEIGHTS)[:, None, None]
    return [populations.half(), torch.rand(height, width) < 0.1]


def get_init_inputs():
    return [1.7]
