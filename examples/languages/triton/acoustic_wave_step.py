"""A run of cells for each program. Their neighbours come through the caches."""

import torch
import triton
import triton.language as tl


@triton.jit
def ring(cell, inside, z, y, x, depth, height, width, REACH: tl.constexpr):
    total = tl.load(cell - REACH, inside & (x >= REACH), 0.0) + tl.load(cell + REACH, inside & (x + REACH < width), 0.0)
    total += tl.load(cell - REACH * width, inside & (y >= REACH), 0.0)
    total += tl.load(cell + REACH * width, inside & (y + REACH < height), 0.0)
    total += tl.load(cell - REACH * width * height, inside & (z >= REACH), 0.0)
    return total + tl.load(cell + REACH * width * height, inside & (z + REACH < depth), 0.0)


@triton.jit
def wave_kernel(current, previous, courant_squared, out, depth, height, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    z, y, x = at // (height * width), at // width % height, at % width
    cell, inside = current + at, z < depth
    now = tl.load(cell, inside)
    laplacian = 3 * (-205 / 72) * now + (8 / 5) * ring(cell, inside, z, y, x, depth, height, width, 1)
    laplacian -= (1 / 5) * ring(cell, inside, z, y, x, depth, height, width, 2)
    laplacian += (8 / 315) * ring(cell, inside, z, y, x, depth, height, width, 3)
    laplacian -= (1 / 560) * ring(cell, inside, z, y, x, depth, height, width, 4)
    change = tl.load(courant_squared + at, inside) * laplacian
    tl.store(out + at, 2 * now - tl.load(previous + at, inside) + change, inside)


class ModelNew(torch.nn.Module):
    def forward(self, current, previous, courant_squared):
        out = torch.empty_like(current)
        wave_kernel[(triton.cdiv(out.numel(), 512),)](current, previous, courant_squared, out, *out.shape, 512)
        return out
