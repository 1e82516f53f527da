import torch
import torch.nn as nn
import torch.nn.functional as F

num_rows, num_entries = 2097152, 33554432


class Model(nn.Module):
    """A square CSR matrix times a vector over the (min, +) semiring, as in a round of Bellman-Ford.

    Row i's new distance is the least of distance[i] and of length + distance[column] over its entries. Its parent is
    the smallest column that gives that least value, or -1 if none is strictly below distance[i]. Lengths are positive,
    and no sum overflows. Most rows are short, some are empty, and a few are very long. Columns may repeat.
    """

    def forward(self, row_ptr, col_idx, lengths, distance):
        rows = torch.repeat_interleave(row_ptr.diff().long(), output_size=len(col_idx))
        offers = lengths + distance[col_idx]
        best = distance.scatter_reduce(0, rows, offers, "amin")
        winners = torch.where(offers == best[rows], col_idx, len(distance))
        parent = torch.full_like(distance, len(distance)).scatter_reduce_(0, rows, winners, "amin")
        return best, torch.where(best < distance, parent, -1)


def get_inputs():
    ends = (1.5 * torch.randn(num_rows, dtype=torch.float64)).exp().cumsum(0)
    distance = torch.randint(0, 300, (num_rows,), dtype=torch.int32)
    return [
        F.pad((ends * num_entries / ends[-1]).round().int(), (1, 0)),
        torch.randint(0, num_rows, (num_entries,), dtype=torch.int32),
        torch.randint(1, 100, (num_entries,), dtype=torch.int32),
        distance.masked_fill(torch.rand(num_rows) < 0.3, 1 << 30),
    ]


def get_init_inputs():
    return []
