import torch
import torch.nn as nn
import torch.nn.functional as F

batch, channels, height, width = 4, 3, 1080, 1920

FIXED_INPUTS = ["image", "target"]


class Model(nn.Module):
    """Structural similarity of two batches of images (batch, channels, height, width) with intensities in [0, 1].

    Local means, variances and the covariance are taken under a Gaussian window, in each channel on its own. There is
    a value for each place where the whole window fits, so both sides of the result are shorter by `window` - 1.
    """

    def __init__(self, window, sigma):
        super().__init__()
        offsets = torch.arange(window) - (window - 1) / 2
        self.register_buffer("taps", torch.softmax(-offsets.square() / (2 * sigma**2), dim=0))

    def forward(self, image, target):
        moments = torch.cat([image, target, image * image + target * target, image * target], dim=1)
        planes = moments.shape[1]
        taps = self.taps.repeat(planes, 1)
        moments = F.conv2d(moments, taps.view(planes, 1, 1, -1), groups=planes)
        moments = F.conv2d(moments, taps.view(planes, 1, -1, 1), groups=planes)
        mean_a, mean_b, squares, product = moments.chunk(4, dim=1)
        mean_product, mean_squares = mean_a * mean_b, mean_a * mean_a + mean_b * mean_b
        luminance = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
        structure = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
        return luminance * structure


def get_inputs():
    shape = (batch, channels, height, width)
    patches = F.interpolate(torch.rand(batch, channels, height // 13 + 1, width // 13 + 1), size=(height, width))
    target = 0.6 * patches + 0.4 * torch.rand(shape)
    noise = (0.02 + 0.2 * torch.rand(batch, channels, 1, 1)) * torch.randn(shape)
    return [(target + noise).clamp(0, 1), target]


def get_init_inputs():
    return [11, 1.5]
