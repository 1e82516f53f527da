import torch
import torch.nn as nn
import torch.nn.functional as F

batch, channels, map_height, num_rois = 4, 256, 160, 1000
map_width = map_height * 3 // 2

FIXED_INPUTS = ["rois"]


class Model(nn.Module):
    """Pools each region of a feature map to a square of bins, as the box head of a two-stage detector does.

    `features` is (batch, channels, height, width). `rois` is (batch, regions, 4), as (left, top, right, bottom) in
    pixels of the map, where pixel i spans [i, i + 1]. A region has positive sides and may stick out of the map, which
    is zero outside. A bin is the mean of bilinear samples at the centres of its four quarters. The result is
    (batch, regions, channels, bins, bins).
    """

    def __init__(self, bins):
        super().__init__()
        self.bins = bins

    def forward(self, features, rois):
        height, width = features.shape[2:]
        side = 2 * self.bins
        along = (torch.arange(side, device=rois.device, dtype=rois.dtype) + 0.5) / side
        left, top, right, bottom = rois[..., None].unbind(2)
        x = (left + along * (right - left)) * (2 / width) - 1
        y = (top + along * (bottom - top)) * (2 / height) - 1
        grid = torch.stack(torch.broadcast_tensors(x[:, :, None, :], y[:, :, :, None]), dim=4)
        samples = F.grid_sample(features, grid.flatten(1, 2), align_corners=False)
        return F.avg_pool2d(samples, 2).unflatten(2, (-1, self.bins)).transpose(1, 2).contiguous()


def get_inputs():
    centre = torch.rand(batch, num_rois, 2)
    centre = torch.stack([centre[..., 0] * map_width, centre[..., 1] * map_height], dim=2)
    half_size = 0.5 + 0.2 * map_height * torch.rand(batch, num_rois, 2).square()
    rois = torch.cat([centre - half_size, centre + half_size], dim=2)
    # Neighbouring pixels are alike, as in a real map, so the rounding of a sample's position matters little.
    features = 5 * F.avg_pool2d(torch.randn(batch, channels, map_height + 4, map_width + 4), 5, stride=1)
    return [features, rois]


def get_init_inputs():
    return [7]
