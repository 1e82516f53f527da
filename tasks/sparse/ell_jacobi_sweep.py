import torch
import torch.nn as nn

num_rows, width, bandwidth = 2097152, 20, 16384


class Model(nn.Module):
    """One damped Jacobi sweep for A x = rhs, as multigrid smooths: x + damping * (rhs - A x) / diagonal.

    The diagonal of A is given apart, and is never near zero. The rest is in ELL form, as (slots, rows). A row's unused
    slots come last and have the column -1, and their values mean nothing. A row may use none, or repeat a column.
    """

    def __init__(self, damping):
        super().__init__()
        self.damping = damping

    def forward(self, columns, values, diagonal, rhs, x):
        off_diagonal = torch.where(columns >= 0, values * x[columns], 0.0).sum(0)
        return x + self.damping * (rhs - off_diagonal - diagonal * x) / diagonal


def get_inputs():
    reach = torch.randint(1, bandwidth + 1, (width, num_rows)) * (2 * torch.randint(0, 2, (width, num_rows)) - 1)
    used = torch.randint(0, 3 * width, (num_rows,))
    columns = ((torch.arange(num_rows) + reach) % num_rows).masked_fill(torch.arange(width).unsqueeze(1) >= used, -1)
    diagonal = width * (0.5 + torch.rand(num_rows))
    return [columns.int(), -torch.rand(width, num_rows), diagonal, torch.randn(num_rows), torch.randn(num_rows)]


def get_init_inputs():
    return [0.7]
