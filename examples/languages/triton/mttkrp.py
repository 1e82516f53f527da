"""A run of entries for each program, which adds its terms to the result atomically."""

import torch
import triton
import triton.language as tl


@triton.jit
def mttkrp_kernel(i, j, k, values, factor_j, factor_k, out, entries, rank, RANK: tl.constexpr, BLOCK: tl.constexpr):
    entry, column = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))[:, None], tl.arange(0, RANK)[None, :]
    listed = entry < entries
    inside = listed & (column < rank)
    terms = tl.load(values + entry, listed) * tl.load(factor_j + tl.load(j + entry, listed, 0) * rank + column, inside)
    terms *= tl.load(factor_k + tl.load(k + entry, listed, 0) * rank + column, inside)
    tl.atomic_add(out + tl.load(i + entry, listed, 0) * rank + column, terms, inside, sem="relaxed")


class ModelNew(torch.nn.Module):
    def __init__(self, size_i):
        super().__init__()
        self.size_i = size_i

    def forward(self, index_i, index_j, index_k, values, factor_j, factor_k):
        entries, rank = len(values), factor_j.shape[1]
        out = values.new_zeros(self.size_i, rank)
        mttkrp_kernel[(triton.cdiv(entries, 64),)](
            index_i, index_j, index_k, values, factor_j, factor_k, out, entries, rank, triton.next_power_of_2(rank), 64
        )
        return out
