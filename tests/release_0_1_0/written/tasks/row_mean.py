import torch

rows, width = 131072, 512
FIXED_INPUTS = ["weights"]  # optional


class Model(torch.nn.Module):
    """The weighted mean of each row. The weights are positive and sum to 1."""

    def forward(self, x, weights):
        return (x * weights).sum(1)


def get_inputs():
    return [torch.randn(rows, width), torch.rand(width).softmax(0)]


def get_init_inputs():
    return []
