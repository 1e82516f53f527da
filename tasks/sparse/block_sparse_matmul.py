import math

import torch
import torch.nn as nn

dim, block_size, num_blocks, num_columns = 8192, 64, 3200, 2048


class Model(nn.Module):
    """A square block-sparse matrix in BSR form times a dense matrix.

    Block row i holds the square, row-major blocks from row_ptr[i] up to row_ptr[i + 1], and col_idx gives their block
    columns, which are distinct and rising. Block rows differ in length, and may be empty.
    """

    def forward(self, row_ptr, col_idx, blocks, dense):
        panels = dense.unflatten(0, (-1, blocks.shape[1]))
        products = torch.bmm(blocks, panels[col_idx]).float()
        return torch.segment_reduce(products, "sum", offsets=row_ptr).flatten(0, 1).to(dense.dtype)


def get_inputs():
    side = dim // block_size
    density = (torch.rand(side, 1) - 0.05).clamp(min=1e-6)
    kept = (density / (1e-6 + torch.rand(side, side))).flatten().topk(num_blocks).indices.sort().values
    return [
        torch.searchsorted(kept, torch.arange(side + 1) * side, out_int32=True),
        (kept % side).int(),
        torch.randn(num_blocks, block_size, block_size, dtype=torch.bfloat16) / math.sqrt(block_size),
        torch.randn(dim, num_columns, dtype=torch.bfloat16),
    ]


def get_init_inputs():
    return []
