import torch
import torch.nn as nn
import torch.nn.functional as F

num_rows, length = 4096, 8192


class Model(nn.Module):
    """Run-length encoding of each row of symbols.

    A run is a longest stretch of equal neighbours, from one symbol to the whole row. Returns the runs' symbols and
    the runs' lengths, both in order and padded with zeros to the row's length, and each row's number of runs.
    """

    def forward(self, symbols):
        run = F.pad(symbols[:, 1:] != symbols[:, :-1], (1, 0)).cumsum(dim=1)
        run_symbols = torch.zeros_like(symbols).scatter_(1, run, symbols)
        run_lengths = torch.zeros_like(symbols).scatter_add_(1, run, torch.ones_like(symbols))
        return run_symbols, run_lengths, run[:, -1].int() + 1


def get_inputs():
    change_rate = 1000 ** -torch.rand(num_rows, 1)
    stretch = (torch.rand(num_rows, length) < change_rate).cumsum(dim=1)
    return [torch.randint(0, 150, (num_rows, length + 1), dtype=torch.int32).gather(1, stretch)]


def get_init_inputs():
    return []
