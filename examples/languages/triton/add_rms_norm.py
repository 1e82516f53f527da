"""A program for each token, which keeps the whole row in registers."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_rms_norm_kernel(x, residual, weight, out, stream, width, eps, WIDTH: tl.constexpr):
    column = tl.arange(0, WIDTH)
    at, inside = tl.program_id(0).to(tl.int64) * width + column, column < width
    added = tl.load(x + at, inside, 0.0).to(tl.float32) + tl.load(residual + at, inside, 0.0).to(tl.float32)
    tl.store(stream + at, added, inside)
    scale = tl.rsqrt(tl.sum(added * added) / width + eps)
    tl.store(out + at, added * scale * tl.load(weight + column, inside).to(tl.float32), inside)


class ModelNew(torch.nn.Module):
    def __init__(self, hidden_size, eps):
        super().__init__()
        self.eps = eps
        self.weight = torch.nn.Parameter((torch.rand(hidden_size) + 0.5).bfloat16())

    def forward(self, x, residual):
        out, stream, (tokens, width) = torch.empty_like(x), torch.empty_like(x), x.shape
        padded = triton.next_power_of_2(width)
        add_rms_norm_kernel[(tokens,)](x, residual, self.weight, out, stream, width, self.eps, padded, num_warps=8)
        return out, stream
