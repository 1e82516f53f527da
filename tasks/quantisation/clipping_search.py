import torch
import torch.nn as nn

rows, columns, group_size = 12288, 8192, 128
FIXED_INPUTS = ["importance", "ratios"]


class Model(nn.Module):
    """The error of quantising each group of a weight matrix, for each candidate clipping ratio.

    A group is consecutive columns of one row, and is never all zeros. For a positive ratio its step is
    ratio * its largest magnitude / top, and a weight goes to the nearest multiple of the step from -top - 1 to top
    steps. Returns the squared errors, weighted by each column's positive importance and summed over the group, as
    (rows, groups, ratios) in float32.
    """

    def __init__(self, group_size, top):
        super().__init__()
        self.group_size, self.top = group_size, top

    def forward(self, weight, importance, ratios):
        groups = weight.to(importance.dtype).unflatten(1, (-1, self.group_size))
        importance = importance.view(-1, self.group_size)
        full_step = groups.abs().amax(dim=-1, keepdim=True) / self.top
        errors = []
        for ratio in ratios:
            step = full_step * ratio
            gap = (groups / step).round_().clamp_(-self.top - 1, self.top).mul_(step).sub_(groups)
            errors.append(gap.square_().mul_(importance).sum(dim=-1))
        return torch.stack(errors, dim=-1)


def get_inputs():
    weight = torch.randn(rows, columns) * (torch.rand(rows, 1) * 0.02 + 0.02)
    ratios = torch.linspace(1.0, 0.65, 8) - torch.rand(8) * 0.05
    return [weight.half(), (torch.randn(columns) * 0.7).exp(), ratios]


def get_init_inputs():
    return [group_size, 7]
