import math

import torch
import torch.nn as nn

num_tokens, num_experts, num_groups, top_k = 262144, 256, 8, 8


class Model(nn.Module):
    """Group-limited routing of tokens to the experts of a mixture.

    The experts form equal, consecutive groups. A token keeps the kept_groups groups whose largest logit is largest,
    and takes the top_k experts in them, largest logit first. Ties go to the lower index, among groups and experts
    alike. Returns those experts' probabilities under a softmax over all experts, and their indices.
    """

    def __init__(self, num_groups, kept_groups, top_k):
        super().__init__()
        self.num_groups, self.kept_groups, self.top_k = num_groups, kept_groups, top_k

    def forward(self, logits):
        grouped = logits.unflatten(1, (self.num_groups, -1))
        best = grouped.amax(dim=-1)
        kept = best.argsort(dim=1, descending=True, stable=True)[:, : self.kept_groups]
        dropped = torch.ones_like(best, dtype=torch.bool).scatter_(1, kept, False)
        candidates = grouped.masked_fill(dropped.unsqueeze(-1), -math.inf).flatten(1)
        experts = candidates.argsort(dim=1, descending=True, stable=True)[:, : self.top_k]
        return logits.softmax(dim=1).gather(1, experts), experts.int()


def get_inputs():
    popularity = torch.randn(num_experts) * 0.5
    return [torch.randn(num_tokens, num_experts) + popularity]


def get_init_inputs():
    return [num_groups, num_groups // 2, top_k]
