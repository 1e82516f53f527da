"""A program for each token, which reads its angles once for all heads."""

import torch
import triton
import triton.language as tl


@triton.jit
def rotate(source, target, cos, sin, heads, half, HEADS: tl.constexpr, HALF: tl.constexpr):
    head, pair = tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :]
    at, inside = (tl.program_id(0).to(tl.int64) * heads + head) * 2 * half + pair, (head < heads) & (pair < half)
    first, second = tl.load(source + at, inside).to(tl.float32), tl.load(source + at + half, inside).to(tl.float32)
    tl.store(target + at, first * cos - second * sin, inside)
    tl.store(target + at + half, second * cos + first * sin, inside)


@triton.jit
def rotary_kernel(
    query, key, positions, cos_sin, new_query, new_key, heads, kv_heads, half,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, HALF: tl.constexpr,
):  # fmt: skip
    pair = tl.arange(0, HALF)[None, :]
    angles = cos_sin + tl.load(positions + tl.program_id(0)) * 2 * half + pair
    cos, sin = tl.load(angles, pair < half), tl.load(angles + half, pair < half)
    rotate(query, new_query, cos, sin, heads, half, HEADS, HALF)
    rotate(key, new_key, cos, sin, kv_heads, half, KV_HEADS, HALF)


class ModelNew(torch.nn.Module):
    def forward(self, query, key, positions, cos_sin):
        new_query, new_key = torch.empty_like(query), torch.empty_like(key)
        sizes = query.shape[1], key.shape[1], query.shape[2] // 2
        padded = [triton.next_power_of_2(size) for size in sizes]
        rotary_kernel[(len(query),)](query, key, positions, cos_sin, new_query, new_key, *sizes, *padded)
        return new_query, new_key
