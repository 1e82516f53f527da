import math

import torch
import torch.nn as nn

num_queries, list_size, cutoff = 65536, 1000, 10


class Model(nn.Module):
    """Each query's normalised discounted cumulative gain, over its first cutoff places.

    A query has the first lengths[q] items of its row, perhaps none or fewer than cutoff. They are ranked by falling
    score, with the earlier first in a tie. An item with the grade g, from 0 to 4, gains (2^g - 1) / log2(place + 1),
    with places counted from one. The sum is divided by that of the best ranking. A query with no gain gets zero.
    """

    def __init__(self, cutoff):
        super().__init__()
        self.cutoff = cutoff

    def forward(self, scores, grades, lengths):
        padding = torch.arange(scores.shape[1], device=scores.device) >= lengths.unsqueeze(1)
        gains = ((1 << grades) - 1).to(scores.dtype).masked_fill(padding, 0.0)
        ranking = scores.masked_fill(padding, -math.inf).argsort(dim=1, descending=True, stable=True)
        discount = 1 / torch.arange(2, self.cutoff + 2, dtype=scores.dtype, device=scores.device).log2()
        gained = (gains.gather(1, ranking[:, : self.cutoff]) * discount).sum(1)
        ideal = (gains.topk(self.cutoff).values * discount).sum(1)
        return torch.where(ideal > 0, gained / ideal, 0.0)


def get_inputs():
    # High grades are rare, and some queries have none.
    grades = (torch.rand(num_queries, list_size) ** 6 * (0.9 + 4 * torch.rand(num_queries, 1))).int()
    lengths = (torch.rand(num_queries).sqrt() * 1.1 * list_size).int().clamp(max=list_size)
    lengths = torch.where(torch.rand(num_queries) < 0.05, lengths % cutoff, lengths)
    return [torch.randn(num_queries, list_size) + 0.3 * grades, grades, lengths]


def get_init_inputs():
    return [cutoff]
