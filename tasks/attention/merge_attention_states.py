import math

import torch
import torch.nn as nn

num_tokens, max_splits, num_heads, head_dim = 6144, 8, 32, 128


class Model(nn.Module):
    """Merges attention that was computed separately over splits of the keys.

    Each split gives an output vector and the log-sum-exp of its scores, for each token and head. Only a token's first
    num_splits splits count, which is at least one. Returns the attention output and log-sum-exp over all of those.
    """

    def forward(self, partial_out, partial_lse, num_splits):
        unused = torch.arange(partial_lse.shape[1], device=num_splits.device) >= num_splits.unsqueeze(1)
        partial_lse = partial_lse.masked_fill(unused.unsqueeze(-1), -math.inf)
        lse = partial_lse.logsumexp(dim=1)
        weights = (partial_lse - lse.unsqueeze(1)).exp()
        return (partial_out * weights.unsqueeze(-1)).sum(dim=1).to(partial_out.dtype), lse


def get_inputs():
    return [
        torch.randn(num_tokens, max_splits, num_heads, head_dim, dtype=torch.float16),
        torch.randn(num_tokens, max_splits, num_heads) * 1.5 + 5,
        torch.randint(1, max_splits + 1, (num_tokens,), dtype=torch.int32),
    ]


def get_init_inputs():
    return []
