"""A program for each token, which reads the row once."""

import torch
import triton
import triton.language as tl


@triton.jit
def quantise_kernel(x, smoothing, out, scales, width, floor, WIDTH: tl.constexpr):
    token, column = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    at, inside = token * width + column, column < width
    smoothed = tl.load(x + at, inside, 0.0).to(tl.float32) * tl.load(smoothing + column, inside, 0.0)
    scale = tl.maximum(tl.max(tl.abs(smoothed)), floor) * (1 / 127)
    tl.store(scales + token, scale)
    # Triton's `/` is approximate. Adding 1.5 * 2**23 leaves no bits for a fraction, so it rounds, with ties to even.
    rounded = (tl.div_rn(smoothed, scale) + 12582912.0) - 12582912.0
    tl.store(out + at, rounded.to(tl.int8), inside)


class ModelNew(torch.nn.Module):
    def __init__(self, floor):
        super().__init__()
        self.floor = floor

    def forward(self, x, smoothing):
        tokens, width = x.shape
        out, scales = torch.empty_like(x, dtype=torch.int8), smoothing.new_empty(tokens)
        quantise_kernel[(tokens,)](x, smoothing, out, scales, width, self.floor, triton.next_power_of_2(width))
        return out, scales
