import torch
import torch.nn as nn

batch, num_slots, num_features, rank = 131072, 39, 1048576, 32


class Model(nn.Module):
    """The logit of a second-order factorisation machine, for each sample of sparse features.

    It is the sum over slots of value * linear[id], plus the sum over pairs of slots of the product of their values and
    the dot product of their factors. Ids may repeat. A slot whose id is -1 is empty, and its value means nothing.
    """

    def forward(self, ids, values, linear, factors):
        values = values.masked_fill(ids < 0, 0.0)
        vectors = values.unsqueeze(-1) * factors[ids]
        pairwise = vectors.sum(1).square().sum(1) - vectors.square().sum((1, 2))
        return (values * linear[ids]).sum(1) + pairwise / 2


def get_inputs():
    ids = (torch.rand(batch, num_slots).square() * num_features).int() % num_features
    return [
        ids.masked_fill(torch.rand(batch, num_slots) < 0.1, -1),
        torch.rand(batch, num_slots),
        0.2 * torch.randn(num_features),
        0.2 * torch.randn(num_features, rank),
    ]


def get_init_inputs():
    return []
