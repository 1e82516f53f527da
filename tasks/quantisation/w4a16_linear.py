import torch
import torch.nn as nn
import torch.nn.functional as F

num_tokens, in_features, out_features = 16, 8192, 57344
group_size = 128


class Model(nn.Module):
    """A linear layer with 4-bit weights on a few float16 tokens, as in decoding.

    A row of packed is one output's codes, two inputs to a byte with the first in the low half. The row is cut into
    equal groups, each with a zero point from 0 to 15 and a scale, and a weight is (code - zero point) * scale.
    """

    def forward(self, x, packed, zero_points, scales):
        codes = torch.stack([packed & 15, packed >> 4], dim=-1).view(*scales.shape, -1).to(x.dtype)
        weight = codes.sub_(zero_points.unsqueeze(-1)).mul_(scales.unsqueeze(-1))
        return F.linear(x, weight.flatten(1))


def get_inputs():
    groups = (out_features, in_features // group_size)
    return [
        torch.randn(num_tokens, in_features, dtype=torch.float16),
        torch.randint(0, 256, (out_features, in_features // 2), dtype=torch.uint8),
        torch.randint(0, 16, groups, dtype=torch.uint8),
        (torch.rand(groups) * 0.004 + 0.002).half(),
    ]


def get_init_inputs():
    return []
