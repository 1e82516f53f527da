import torch
import torch.nn as nn

num_tokens, hidden_size = 20480, 4096


class Model(nn.Module):
    """Symmetric int8 quantisation of activations, with a scale for each token.

    Each channel is first multiplied by its smoothing factor, in float32. A token's scale is its largest magnitude, or
    floor if that is larger, over 127; tokens that are padding are all zeros. Returns the values over their scale,
    rounded to the nearest whole number, and the scales.
    """

    def __init__(self, floor):
        super().__init__()
        self.floor = floor

    def forward(self, x, smoothing):
        smoothed = x * smoothing
        scales = smoothed.abs().amax(dim=1).clamp(min=self.floor) * (1 / 127)
        return (smoothed / scales.unsqueeze(1)).round().to(torch.int8), scales


def get_inputs():
    channel_size = torch.randn(hidden_size).exp()
    token_size = (torch.rand(num_tokens, 1) + 0.5) * (torch.rand(num_tokens, 1) > 0.03)
    x = torch.randn(num_tokens, hidden_size) * channel_size * token_size
    return [x.bfloat16(), channel_size.rsqrt()]


def get_init_inputs():
    return [1e-6]
