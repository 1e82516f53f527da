import torch
import torch.nn as nn
import torch.nn.functional as F

num_rays, num_samples = 131072, 128

FIXED_INPUTS = ["edges"]


class Model(nn.Module):
    """Composites the samples of a radiance field along rays: each ray's colour and depth, and each sample's weight.

    Sample i spans from edges[i] to edges[i + 1], which rise along the ray. A negative density counts as zero. A
    sample's weight is the chance that light gets through all those before it, and stops in it. The depth is the
    weighted sum of the spans' midpoints, and the colour that of the samples' colours, over a white background.
    """

    def forward(self, densities, colours, edges):
        thickness = densities.relu() * edges.diff()
        transmittance = torch.exp(-F.pad(thickness[:, :-1], (1, 0)).cumsum(1))
        weights = transmittance * -torch.expm1(-thickness)
        colour = (weights.unsqueeze(-1) * colours).sum(1) + (1 - weights.sum(1, keepdim=True))
        depth = (weights * (edges[:, :-1] + edges[:, 1:]) / 2).sum(1)
        return colour, depth, weights


def get_inputs():
    densities = 3 * torch.rand(num_rays, 1) * torch.randn(num_rays, num_samples)
    edges = 2 + (0.1 + torch.rand(num_rays, num_samples + 1)).cumsum(1) * (6 / num_samples)
    return [densities, torch.rand(num_rays, num_samples, 3), edges]


def get_init_inputs():
    return []
