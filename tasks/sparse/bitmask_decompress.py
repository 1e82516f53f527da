import torch
import torch.nn as nn

num_rows, num_cols, percent_kept = 8192, 12288, 40


class Model(nn.Module):
    """Expands a pruned weight matrix from a bitmask and its packed values.

    Each byte of the mask covers eight columns, lowest bit first. In row-major order, the n-th set bit gets the n-th
    value, and every other place is zero. Rows differ in density. There are enough values, and spare ones are ignored.
    """

    def forward(self, bitmask, values):
        bits = torch.arange(8, dtype=torch.uint8, device=bitmask.device)
        kept = ((bitmask.unsqueeze(-1) >> bits) & 1).bool().flatten(1)
        return values.new_zeros(kept.shape).masked_scatter_(kept, values)


def get_inputs():
    capacity = num_rows * num_cols * percent_kept // 100
    kept = (torch.rand(num_rows, num_cols) < torch.rand(num_rows, 1) * percent_kept / 51).flatten()
    kept &= kept.cumsum(0, dtype=torch.int32) <= capacity
    bits = kept.view(num_rows, -1, 8).to(torch.uint8) << torch.arange(8, dtype=torch.uint8)
    return [bits.sum(-1, dtype=torch.uint8), torch.randn(capacity, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
