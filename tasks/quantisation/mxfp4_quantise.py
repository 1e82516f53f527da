import torch
import torch.nn as nn

rows, columns = 16384, 5120
block_size = 32


class Model(nn.Module):
    """Quantises to MXFP4: blocks along each row share a power-of-two scale, and a value takes 4 bits.

    A block's exponent is floor(log2(its largest magnitude)) - 2, but at least -126, which a block of zeros gets. A
    magnitude over 2 ** exponent goes to the nearest of 0, 0.5, 1, 1.5, 2, 3, 4 and 6, a tie to the even index. Its
    code is that index, plus 8 if the value is below zero. Returns the codes, two to a byte with the first in the low
    half, and each block's exponent + 127.
    """

    def __init__(self, block_size):
        super().__init__()
        self.block_size = block_size

    def forward(self, x):
        blocks = x.unflatten(1, (-1, self.block_size))
        size = blocks.abs().float()
        biased = ((size.amax(dim=-1, keepdim=True).view(torch.int32) >> 23) - 2).clamp(min=1)
        size = size / (biased << 23).view(torch.float32)
        index = torch.where(size < 4, size.round() + 2, (size / 2).round() + 4)
        index = torch.where(size < 2, (size * 2).round(), index).clamp(max=7).to(torch.uint8)
        codes = torch.where(blocks < 0, index + 8, index).flatten(1)
        return codes[:, 0::2] | (codes[:, 1::2] << 4), biased.squeeze(-1).to(torch.uint8)


def get_inputs():
    blocks = (rows, columns // block_size, 1)
    block_scale = (torch.randn(blocks) * 2).exp() * (torch.rand(blocks) > 0.02)
    return [(torch.randn(*blocks[:2], block_size) * block_scale).flatten(1).bfloat16()]


def get_init_inputs():
    return [block_size]
