import torch
import torch.nn as nn
import torch.nn.functional as F

batch, height, width, num_disparities = 4, 375, 1242, 128


class Model(nn.Module):
    """Block matching of rectified uint8 image pairs (batch, height, width) by the census transform.

    A pixel's signature tells which pixels of the square window around it are darker than it; outside the image all is
    zero. At disparity d, the left pixel in column x is compared with the right one in column max(x - d, 0), by the
    Hamming distance of their signatures. A pixel's cost is the sum of those distances over the part of its window that
    is inside the image. Returns, both as int16, each left pixel's cheapest disparity (the smallest on a tie) and its
    cost.
    """

    def __init__(self, num_disparities, radius):
        super().__init__()
        self.num_disparities, self.radius = num_disparities, radius

    def census(self, image):
        side = 2 * self.radius + 1
        windows = F.pad(image, (self.radius,) * 4).unfold(1, side, 1).unfold(2, side, 1)
        return (windows.permute(3, 4, 0, 1, 2) < image).flatten(0, 1).contiguous()

    def forward(self, left, right):
        width, margin = left.shape[2], self.num_disparities - 1
        left_bits, right_bits = self.census(left), self.census(right)
        right_bits = torch.cat([right_bits[..., :1].expand(-1, -1, -1, margin), right_bits], dim=3)
        distances = [
            (left_bits != right_bits[..., margin - d : margin - d + width]).sum(0, dtype=torch.uint8)
            for d in range(self.num_disparities)
        ]
        volume = torch.stack(distances, dim=1).float()
        volume = F.avg_pool2d(volume, 2 * self.radius + 1, stride=1, padding=self.radius, divisor_override=1)
        cost, disparity = volume.min(dim=1)
        return disparity.short(), cost.short()


def get_inputs():
    shape, coarse = (batch, height, width), (batch, 1, height // 12 + 1, width // 12 + 1)
    contrast = F.interpolate(torch.rand(coarse) - 0.1, size=shape[1:])[:, 0].clamp(min=0)
    disparity = F.interpolate(torch.rand(coarse) * num_disparities, size=shape[1:])[:, 0].long()
    right = 128 + 60 * contrast * torch.randn(shape)
    left = right.gather(2, (torch.arange(width) - disparity).clamp(min=0)) + 20 * contrast * torch.randn(shape)
    return [left.clamp(0, 255).to(torch.uint8), right.clamp(0, 255).to(torch.uint8)]


def get_init_inputs():
    return [num_disparities, 2]
