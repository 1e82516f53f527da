import torch
import torch.nn as nn

num_tokens, num_heads, num_kv_heads, head_dim = 16384, 32, 8, 128
max_position = 4096
FIXED_INPUTS = ["cos_sin"]


class Model(nn.Module):
    """Rotary position embedding of the queries and keys of packed tokens.

    Positions come in any order and may repeat. Each picks a row of cos_sin, which holds cosines in its first half and
    sines in its second. In every head, element i of the first half and element i of the second are rotated as a pair
    by that row's angle i.
    """

    def forward(self, query, key, positions, cos_sin):
        cos, sin = cos_sin[positions].unsqueeze(1).chunk(2, dim=-1)

        def rotate(heads):
            first, second = heads.chunk(2, dim=-1)
            return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(heads.dtype)

        return rotate(query), rotate(key)


def get_inputs():
    base = 10 ** (4 + 2 * torch.rand(1))
    angles = torch.arange(max_position).unsqueeze(1) * base ** (-torch.arange(0, head_dim, 2) / head_dim)
    return [
        torch.randn(num_tokens, num_heads, head_dim, dtype=torch.bfloat16),
        torch.randn(num_tokens, num_kv_heads, head_dim, dtype=torch.bfloat16),
        torch.randint(0, max_position, (num_tokens,)),
        torch.cat([angles.cos(), angles.sin()], dim=1),
    ]


def get_init_inputs():
    return []
