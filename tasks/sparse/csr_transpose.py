import torch
import torch.nn as nn
import torch.nn.functional as F

num_rows, num_cols, num_entries = 1048576, 524288, 20971520


class Model(nn.Module):
    """Turns a CSR matrix into CSC form: column pointers, row indices and values.

    The entries of a column keep the order that they had in the input. A row's columns are in no order and may repeat,
    and repeats stay separate entries. Rows and columns vary widely in length, and may be empty.
    """

    def __init__(self, num_cols):
        super().__init__()
        self.num_cols = num_cols

    def forward(self, row_ptr, col_idx, values):
        row_idx = torch.repeat_interleave(row_ptr.diff(), output_size=len(values))
        sorted_cols, order = col_idx.sort(stable=True)
        columns = torch.arange(self.num_cols + 1, dtype=col_idx.dtype, device=col_idx.device)
        return torch.searchsorted(sorted_cols, columns, out_int32=True), row_idx[order], values[order]


def get_inputs():
    ends = torch.randn(num_rows, dtype=torch.float64).exp().cumsum(0)
    popularity_rank = (torch.rand(num_entries).square() * num_cols).long() % num_cols
    return [
        F.pad((ends * num_entries / ends[-1]).round().int(), (1, 0)),
        torch.randperm(num_cols)[popularity_rank].int(),
        torch.randn(num_entries),
    ]


def get_init_inputs():
    return [num_cols]
