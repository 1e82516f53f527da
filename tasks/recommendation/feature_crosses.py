import torch
import torch.nn as nn

batch, num_fields, num_crosses, num_buckets = 524288, 39, 96, 1000003


def mix(state):
    """Scrambles an unsigned 32-bit number."""
    state = ((state ^ (state >> 16)) * 0x2C1B3C6D) & 0xFFFFFFFF
    state = ((state ^ (state >> 13)) * 0x297A2D39) & 0xFFFFFFFF
    return state ^ (state >> 16)


class Model(nn.Module):
    """Hashes pairs of categorical features into buckets, for the wide part of a wide-and-deep model.

    Cross c names two fields, perhaps the same. For a sample whose ids in them are a and b, its bucket is
    mix(mix(a + c) xor b) modulo num_buckets. The only negative id is -1, a missing feature, whose crosses are -1.
    """

    def __init__(self, num_buckets):
        super().__init__()
        self.num_buckets = num_buckets

    def forward(self, ids, crosses):
        first, second = ids[:, crosses[:, 0]], ids[:, crosses[:, 1]]
        salt = torch.arange(len(crosses), device=ids.device)
        buckets = (mix(mix(first + salt) ^ second) % self.num_buckets).int()
        return buckets.masked_fill((first < 0) | (second < 0), -1)


def get_inputs():
    ids = torch.randint(0, 1 << 30, (batch, num_fields), dtype=torch.int32)
    crosses = torch.randint(0, num_fields, (num_crosses, 2), dtype=torch.int32)
    return [ids.masked_fill(torch.rand(batch, num_fields) < 0.05, -1), crosses]


def get_init_inputs():
    return [num_buckets]
