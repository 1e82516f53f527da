import torch
import torch.nn as nn

batch, num_predictions, num_targets = 64, 8400, 120

FIXED_INPUTS = ["predictions", "targets"]


class Model(nn.Module):
    """Generalised intersection over union of every predicted box with every target box of the same image.

    A box is (centre x, centre y, width, height), with positive sides. Two boxes may be apart, overlap or nest. The
    result, (batch, predictions, targets), is their IoU less the share of the smallest enclosing box that neither
    covers.
    """

    def forward(self, predictions, targets):
        centre_a, size_a = predictions[:, :, None].chunk(2, dim=3)
        centre_b, size_b = targets[:, None].chunk(2, dim=3)
        low_a, high_a = centre_a - size_a / 2, centre_a + size_a / 2
        low_b, high_b = centre_b - size_b / 2, centre_b + size_b / 2
        overlap = area((torch.minimum(high_a, high_b) - torch.maximum(low_a, low_b)).clamp(min=0))
        enclosing = area(torch.maximum(high_a, high_b) - torch.minimum(low_a, low_b))
        union = area(size_a) + area(size_b) - overlap
        return overlap / union - (enclosing - union) / enclosing


def area(sides):
    return sides[..., 0] * sides[..., 1]


def random_boxes(count):
    return torch.cat([torch.rand(batch, count, 2), 0.02 + 0.6 * torch.rand(batch, count, 2).square()], dim=2)


def get_inputs():
    return [random_boxes(num_predictions), random_boxes(num_targets)]


def get_init_inputs():
    return []
