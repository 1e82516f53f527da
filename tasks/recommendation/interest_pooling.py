import math

import torch
import torch.nn as nn
import torch.nn.functional as F

batch, num_events, dim, hidden_dim = 32768, 2097152, 64, 64


class Model(nn.Module):
    """The activation unit of a deep interest network: sums each user's history, weighted by its bearing on a candidate.

    User i has the events from offsets[i] up to offsets[i + 1]. An event e and its user's candidate c go, as
    [e, c, e * c], through a sigmoid layer and a linear one, which gives the event's weight. Weights are not normalised.
    Histories differ in length, and an empty one gives zeros.
    """

    def __init__(self, dim, hidden_dim):
        super().__init__()
        self.hidden_weight = nn.Parameter((torch.randn(hidden_dim, 3 * dim) / math.sqrt(dim)).bfloat16())
        self.hidden_bias = nn.Parameter(torch.randn(hidden_dim).bfloat16())
        self.output_weight = nn.Parameter((torch.randn(hidden_dim) / math.sqrt(hidden_dim)).bfloat16())

    def forward(self, offsets, events, candidates):
        paired = candidates.repeat_interleave(offsets.diff(), dim=0, output_size=len(events))
        joined = torch.cat([events, paired, events * paired], dim=1)
        hidden = F.linear(joined, self.hidden_weight, self.hidden_bias).float().sigmoid()
        weights = hidden @ self.output_weight.float()
        return torch.segment_reduce(weights.unsqueeze(1) * events, "sum", offsets=offsets).to(events.dtype)


def get_inputs():
    cuts = torch.randint(0, num_events + 1, (batch - 1,), dtype=torch.int32).sort().values
    return [
        F.pad(F.pad(cuts, (1, 0)), (0, 1), value=num_events),
        torch.randn(num_events, dim, dtype=torch.bfloat16),
        torch.randn(batch, dim, dtype=torch.bfloat16),
    ]


def get_init_inputs():
    return [dim, hidden_dim]
