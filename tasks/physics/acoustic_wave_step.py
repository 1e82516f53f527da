import torch
import torch.nn as nn
import torch.nn.functional as F

depth, height, width = 240, 288, 320

FIXED_INPUTS = ["courant_squared"]


class Model(nn.Module):
    """One leapfrog step of the acoustic wave equation in three dimensions, as in seismic imaging.

    The inputs are volumes of one shape: the pressure now, the pressure a step ago, and the square of each cell's
    Courant number, which is positive. The Laplacian is of eighth order, and the pressure is zero outside the volume.
    """

    def forward(self, current, previous, courant_squared):
        d, h, w = current.shape
        padded = F.pad(current, (4,) * 6)
        laplacian = 3 * (-205 / 72) * current
        for reach, weight in enumerate((8 / 5, -1 / 5, 8 / 315, -1 / 560), 1):
            for at in (4 - reach, 4 + reach):
                laplacian.add_(padded[at : at + d, 4:-4, 4:-4], alpha=weight)
                laplacian.add_(padded[4:-4, at : at + h, 4:-4], alpha=weight)
                laplacian.add_(padded[4:-4, 4:-4, at : at + w], alpha=weight)
        return 2 * current - previous + courant_squared * laplacian


def get_inputs():
    current = torch.randn(depth, height, width)
    return [current, current + 0.5 * torch.randn_like(current), torch.empty_like(current).uniform_(0.03, 0.2)]


def get_init_inputs():
    return []
