import math

import torch
import torch.nn as nn

num_slots, num_symbols, bits_per_axis = 192, 45864, 4

FIXED_INPUTS = ["noise_variance"]


class Model(nn.Module):
    """Max-log likelihood ratios of the bits of square QAM symbols that came through a known fading channel.

    `received` and `channel` are float16 (slots, symbols, 2), as (real, imaginary). `noise_variance` is positive,
    float32 (slots,). The constellation has unit mean energy, and along each axis its rising levels carry the reflected
    Gray code. A bit's ratio is the least |received - channel * point|^2 among points where it is 1, less the least
    where it is 0, over the noise variance, clamped to within `limit` of zero. The result is float16 (slots, symbols,
    2 * bits_per_axis): the real axis's bits from the most significant down, then the imaginary axis's.
    """

    def __init__(self, bits_per_axis, limit):
        super().__init__()
        self.limit = limit
        count = 2**bits_per_axis
        rank = torch.arange(count)
        levels = (2 * rank - count + 1) / math.sqrt(2 * (count**2 - 1) / 3)
        self.register_buffer("levels_by_code", levels[(rank ^ (rank >> 1)).argsort()])
        self.bits_per_axis = bits_per_axis

    def forward(self, received, channel, noise_variance):
        (y_re, y_im), (h_re, h_im) = received.float().unbind(2), channel.float().unbind(2)
        matched = torch.stack([y_re * h_re + y_im * h_im, y_im * h_re - y_re * h_im], dim=2)
        gain = (h_re.square() + h_im.square())[:, :, None]
        levels = self.levels_by_code.view(-1, 1, 1, 1)
        # The squared distance is a sum of one such term for each axis, and of one that is the same for all points.
        distance = torch.addcmul(gain * levels.square(), matched, levels, value=-2)
        ratios = []
        for bit in range(self.bits_per_axis):
            nearest = distance.unflatten(0, (2**bit, 2, -1)).amin(dim=(0, 2))
            ratios.append(nearest[1] - nearest[0])
        ratios = torch.stack(ratios, dim=3).flatten(2) / noise_variance[:, None, None]
        return ratios.clamp(-self.limit, self.limit).to(received.dtype)


def get_inputs():
    shape, count = (num_slots, num_symbols), 2**bits_per_axis
    x_re, x_im = (2 * torch.randint(0, count, (2, *shape)) - count + 1) / math.sqrt(2 * (count**2 - 1) / 3)
    h_re, h_im = torch.randn(2, *shape) * math.sqrt(0.5)
    noise_variance = (1 + 4 * torch.rand(num_slots)) / count**2
    noise = torch.randn(*shape, 2) * (noise_variance[:, None, None] / 2).sqrt()
    received = torch.stack([h_re * x_re - h_im * x_im, h_re * x_im + h_im * x_re], dim=2) + noise
    return [received.half(), torch.stack([h_re, h_im], dim=2).half(), noise_variance]


def get_init_inputs():
    return [bits_per_axis, 24.0]
