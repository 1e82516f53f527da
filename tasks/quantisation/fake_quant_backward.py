import torch
import torch.nn as nn

batch, channels, side = 40, 256, 56
FIXED_INPUTS = ["step"]


class Model(nn.Module):
    """Backward pass of fake quantisation with a learned step for each channel, by the straight-through estimator.

    x is (images, channels, height, width), and every step is a power of two. The forward pass was
    step * clamp(round(x / step), low, high), with ties rounded to even. The gradient passes to x where the clamp
    changed nothing. The derivative with respect to the step is round(x / step) - x / step there, and the bound that
    was hit elsewhere. Returns the gradients of x and of the steps.
    """

    def __init__(self, low, high):
        super().__init__()
        self.low, self.high = low, high

    def forward(self, grad_out, x, step):
        scaled = x / step.view(-1, 1, 1)
        rounded = scaled.round()
        clamped = rounded.clamp(self.low, self.high)
        inside = clamped == rounded
        slope = torch.where(inside, rounded - scaled, clamped)
        return grad_out * inside, (grad_out * slope).sum(dim=(0, 2, 3))


def get_inputs():
    x = torch.randn(batch, channels, side, side)
    return [torch.randn_like(x), x, (1 << torch.randint(0, 3, (channels,))) / 8]


def get_init_inputs():
    return [-8, 7]
