import torch
import torch.nn as nn

num_rows, num_cols = 12288, 8192


class Model(nn.Module):
    """Prunes a weight matrix to 2:4 sparsity, and packs it: the kept values, and their positions.

    Of each aligned group of four in a row, the two largest in magnitude stay, in their order. A tie goes to the earlier
    one. Their positions in the group take two bits each, and a byte holds those of two groups, lowest bits first. A row
    is a whole number of such bytes.
    """

    def forward(self, weight):
        groups = weight.unflatten(1, (-1, 4))
        magnitude = groups.abs()
        largest = magnitude.argmax(-1, keepdim=True)
        second = magnitude.scatter(-1, largest, -1.0).argmax(-1, keepdim=True)
        low, high = torch.minimum(largest, second), torch.maximum(largest, second)
        values = groups.gather(-1, torch.cat([low, high], dim=-1)).flatten(1)
        nibbles = (low | (high << 2)).to(torch.uint8).flatten(1)
        return values, nibbles[:, 0::2] | (nibbles[:, 1::2] << 4)


def get_inputs():
    return [torch.randn(num_rows, num_cols, dtype=torch.float16)]


def get_init_inputs():
    return []
