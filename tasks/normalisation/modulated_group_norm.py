import torch
import torch.nn as nn
import torch.nn.functional as F

batch, side, channels, num_groups = 16, 128, 320, 32


class Model(nn.Module):
    """Group norm of channels-last images, modulated for each image, then SiLU, as in a diffusion U-Net.

    x is (images, height, width, channels), and so is the result. Each image is normalised over all its pixels in
    equal groups of consecutive channels, with a learned weight and bias for each channel. It is then multiplied by
    1 + scale and moved by shift, both (images, channels).
    """

    def __init__(self, channels, num_groups, eps):
        super().__init__()
        self.num_groups, self.eps = num_groups, eps
        self.weight = nn.Parameter(torch.rand(channels) + 0.5)
        self.bias = nn.Parameter(torch.randn(channels) * 0.5)

    def forward(self, x, scale, shift):
        planes = x.permute(0, 3, 1, 2).to(self.weight.dtype)
        normed = F.group_norm(planes, self.num_groups, self.weight, self.bias, self.eps).permute(0, 2, 3, 1)
        modulated = torch.addcmul(shift[:, None, None].float(), normed, 1 + scale[:, None, None].float())
        return F.silu(modulated).to(x.dtype).contiguous()


def get_inputs():
    spread, offset = torch.rand(batch, 1, 1, channels) + 0.5, torch.randn(batch, 1, 1, channels)
    return [
        (torch.randn(batch, side, side, channels) * spread + offset).half(),
        torch.randn(batch, channels, dtype=torch.float16) * 0.3,
        torch.randn(batch, channels, dtype=torch.float16) * 0.5,
    ]


def get_init_inputs():
    return [channels, num_groups, 1e-5]
