import math

import torch
import torch.nn as nn

num_heads, seq_len, window, head_dim = 16, 8192, 1024, 128


class Model(nn.Module):
    """Causal sliding-window attention with soft-capped scores, on inputs of (heads, positions, head size).

    A position attends to itself and the window - 1 before it. A scaled dot product s becomes cap * tanh(s / cap)
    before the softmax. The sequence's length is two or more whole windows.
    """

    def __init__(self, window, cap):
        super().__init__()
        self.window, self.cap = window, cap

    def with_previous_block(self, x):
        blocks = x.unflatten(1, (-1, self.window))
        return torch.cat([blocks.roll(1, dims=1), blocks], dim=2)

    def forward(self, query, key, value):
        _, length, size = query.shape
        queries = query.unflatten(1, (-1, self.window)).float() / (math.sqrt(size) * self.cap)
        scores = (queries @ self.with_previous_block(key).float().mT).tanh_().mul_(self.cap)
        positions = torch.arange(length, device=query.device).unsqueeze(0)
        query_at, key_at = positions.view(-1, self.window, 1), self.with_previous_block(positions)[0].unsqueeze(1)
        hidden = (key_at > query_at) | (key_at <= query_at - self.window)
        weights = scores.masked_fill_(hidden, -math.inf).softmax(dim=-1).to(value.dtype)
        return (weights @ self.with_previous_block(value)).flatten(1, 2)


def get_inputs():
    query, key, value = (torch.randn(num_heads, seq_len, head_dim, dtype=torch.bfloat16) for _ in range(3))
    return [query * 4, key, value]


def get_init_inputs():
    return [window, 30.0]
