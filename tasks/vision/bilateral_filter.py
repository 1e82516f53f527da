import torch
import torch.nn as nn
import torch.nn.functional as F

batch, height, width, radius = 4, 1080, 1920, 2

FIXED_INPUTS = ["image"]


class Model(nn.Module):
    """Edge-preserving smoothing of RGB images (batch, 3, height, width) with intensities in [0, 1].

    A pixel becomes the weighted mean of the square window that reaches `radius` pixels from it. A weight is a Gaussian
    of the distance in pixels times a Gaussian of the Euclidean distance in colour. Edge pixels repeat outwards.
    """

    def __init__(self, radius, sigma_space, sigma_colour):
        super().__init__()
        self.radius, self.sigma_space, self.sigma_colour = radius, sigma_space, sigma_colour

    def forward(self, image):
        height, width = image.shape[2:]
        radius = self.radius
        padded = F.pad(image, (radius,) * 4, mode="replicate")
        total, total_weight = torch.zeros_like(image), torch.zeros_like(image[:, :1])
        for row in range(2 * radius + 1):
            for column in range(2 * radius + 1):
                neighbour = padded[:, :, row : row + height, column : column + width]
                in_space = ((row - radius) ** 2 + (column - radius) ** 2) / (2 * self.sigma_space**2)
                in_colour = (neighbour - image).square().sum(1, keepdim=True) / (2 * self.sigma_colour**2)
                weight = torch.exp(-in_space - in_colour)
                total.addcmul_(weight, neighbour)
                total_weight += weight
        return total / total_weight


def get_inputs():
    patches = F.interpolate(torch.rand(batch, 3, height // 9 + 1, width // 9 + 1), size=(height, width))
    return [(patches + 0.06 * torch.randn(batch, 3, height, width)).clamp(0, 1)]


def get_init_inputs():
    return [radius, 0.75 * radius, 0.15]
