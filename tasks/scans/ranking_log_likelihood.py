import math

import torch
import torch.nn as nn

num_lists, max_items = 40000, 1000


class Model(nn.Module):
    """Plackett-Luce log-probability of each choice in ranked lists.

    A row holds its items' scores in ranked order, then padding from its length on; it may be empty. An item's result
    is its score less the log-sum-exp of the scores from it to the end of its list. Padding gets zero.
    """

    def forward(self, scores, lengths):
        padding = torch.arange(scores.shape[1], device=scores.device) >= lengths.unsqueeze(1)
        remaining = scores.masked_fill(padding, -math.inf).flip(1).logcumsumexp(dim=1).flip(1)
        return (scores - remaining).masked_fill(padding, 0.0)


def get_inputs():
    lengths = torch.randint(0, 2 * max_items, (num_lists,), dtype=torch.int32).clamp(max=max_items)
    return [torch.randn(num_lists, max_items) * 2, lengths]


def get_init_inputs():
    return []
