import torch
import torch.nn as nn

num_systems, length = 65536, 256

FIXED_INPUTS = ["lower", "diagonal", "upper"]


class Model(nn.Module):
    """Solves independent tridiagonal systems, as in an implicit step of diffusion along the columns of a grid.

    Each input has a row for each system. Equation i is lower[i] x[i - 1] + diagonal[i] x[i] + upper[i] x[i + 1] =
    rhs[i]. The first value of `lower` and the last of `upper` are ignored. The systems are strictly diagonally
    dominant, and not symmetric.
    """

    def forward(self, lower, diagonal, upper, rhs):
        lower, diagonal, upper, rhs = (each.T.contiguous() for each in (lower, diagonal, upper, rhs))
        ratios, x = [upper[0] / diagonal[0]], [rhs[0] / diagonal[0]]
        for i in range(1, len(rhs)):
            pivot = torch.addcmul(diagonal[i], lower[i], ratios[-1], value=-1)
            ratios.append(upper[i] / pivot)
            x.append(torch.addcmul(rhs[i], lower[i], x[-1], value=-1) / pivot)
        for i in reversed(range(len(rhs) - 1)):
            x[i] = torch.addcmul(x[i], ratios[i], x[i + 1], value=-1)
        return torch.stack(x).T.contiguous()


def get_inputs():
    lower, upper = -0.5 - torch.rand(num_systems, length), -0.5 - torch.rand(num_systems, length)
    margin = (0.03 + torch.rand(num_systems, 1).square()) * (0.5 + torch.rand(num_systems, length))
    return [lower, margin - lower - upper, upper, torch.randn(num_systems, length)]


def get_init_inputs():
    return []
