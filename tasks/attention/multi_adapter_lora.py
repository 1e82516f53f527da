import torch
import torch.nn as nn
import torch.nn.functional as F

num_tokens, in_features, out_features, rank = 16384, 4096, 4096, 16
num_adapters = 24


class Model(nn.Module):
    """Adds each token's own low-rank adapter to the output of a shared linear layer.

    A token with adapter a gets base + scaling[a] * (x @ down[a].T) @ up[a], and one with adapter -1 keeps base. Tokens
    come in any order. Some adapters are far more popular than others, and some may be unused.
    """

    def forward(self, x, base, adapter_ids, down, up, scaling):
        adapters, rank, _ = down.shape
        chosen = adapter_ids.unsqueeze(1) == torch.arange(adapters, device=x.device)
        hidden = F.linear(x, down.flatten(0, 1)).view(-1, adapters, rank)
        hidden = (hidden * (chosen * scaling).unsqueeze(-1)).to(x.dtype)
        return torch.addmm(base, hidden.flatten(1), up.flatten(0, 1))


def get_inputs():
    by_popularity = torch.randperm(num_adapters + 1, dtype=torch.int32) - 1
    return [
        torch.randn(num_tokens, in_features, dtype=torch.bfloat16),
        torch.randn(num_tokens, out_features, dtype=torch.bfloat16),
        by_popularity[(torch.rand(num_tokens) ** 2 * num_adapters).long()],
        torch.randn(num_adapters, rank, in_features, dtype=torch.bfloat16) / in_features**0.5,
        torch.randn(num_adapters, rank, out_features, dtype=torch.bfloat16) / rank**0.5,
        torch.rand(num_adapters) + 0.5,
    ]


def get_init_inputs():
    return []
