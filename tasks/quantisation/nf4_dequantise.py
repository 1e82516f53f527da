import torch
import torch.nn as nn

rows, columns = 16384, 7168
block_size = 64
FIXED_INPUTS = ["levels"]


class Model(nn.Module):
    """Expands a weight matrix stored as 4-bit NormalFloat codes, whose block scales are themselves quantised.

    A byte holds two neighbouring columns, the first in its high half, and a code is an index into the sorted levels.
    Each row is cut into equal blocks, one for each of its scale codes. A block's levels are multiplied by
    scale code * the row's step + the row's offset. The result is in float16.
    """

    def forward(self, packed, levels, scale_codes, row_step, row_offset):
        codes = torch.stack([packed >> 4, packed & 15], dim=-1).view(*scale_codes.shape, -1)
        scales = scale_codes * row_step.unsqueeze(1) + row_offset.unsqueeze(1)
        return (levels[codes.int()] * scales.unsqueeze(-1)).flatten(1).half()


def get_inputs():
    tail = 0.96 + 0.015 * torch.rand(1)
    shares = torch.cat([torch.linspace(-1, 0, 8), torch.linspace(0, 1, 9)[1:]])
    # The logistic distribution's, which are close to the normal's.
    quantiles = torch.atanh(shares * (2 * tail - 1))
    return [
        torch.randint(0, 256, (rows, columns // 2), dtype=torch.uint8),
        quantiles / quantiles[-1],
        torch.randint(-127, 128, (rows, columns // block_size), dtype=torch.int8),
        torch.rand(rows) * 2e-4 + 1e-4,
        torch.rand(rows) * 0.03 + 0.04,
    ]


def get_init_inputs():
    return []
