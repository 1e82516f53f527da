"""A program for each bag, which gathers eight rows at a time."""

import torch
import triton
import triton.language as tl


@triton.jit
def bags_kernel(tables, offsets, ids, weights, out, count, rows, width, WIDTH: tl.constexpr, IDS: tl.constexpr):
    sample, table, column = tl.program_id(0), tl.program_id(1).to(tl.int64), tl.arange(0, WIDTH)
    bag = table * tl.num_programs(0) + sample
    start, end = tl.load(offsets + bag), tl.load(offsets + bag + 1)
    pooled = tl.zeros((IDS, WIDTH), tl.float32)
    while start < end:
        place = start + tl.arange(0, IDS)
        row = table * rows + tl.load(ids + place, place < end, 0)
        inside = (place < end)[:, None] & (column < width)[None, :]
        embeddings = tl.load(tables + row[:, None] * width + column[None, :], inside, 0.0).to(tl.float32)
        pooled += embeddings * tl.load(weights + place, place < end, 0.0).to(tl.float32)[:, None]
        start += IDS
    tl.store(out + (sample * count + table) * width + column, tl.sum(pooled, 0), column < width)


class ModelNew(torch.nn.Module):
    def forward(self, tables, offsets, ids, weights):
        count, rows, width = tables.shape
        samples = (len(offsets) - 1) // count
        out, padded = tables.new_empty(samples, count * width), triton.next_power_of_2(width)
        bags_kernel[(samples, count)](tables, offsets, ids, weights, out, count, rows, width, padded, 8, num_warps=1)
        return out
