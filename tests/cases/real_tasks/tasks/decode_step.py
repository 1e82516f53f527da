import torch
import torch.nn as nn

batch, slots, width = 12, 48, 32


class Model(nn.Module):
    def forward(self, query, key, value, state):
        """Writes each sequence's new key and value into the cache IN PLACE, then attends up to that position."""
        keys, values, position = state["cache"]["keys"], state["cache"]["values"], state["position"]
        sequence = torch.arange(len(query), device=query.device)
        keys[sequence, position] = key
        values[sequence, position] = value
        scores = (keys * query[:, None]).sum(-1) * query.shape[1] ** -0.5
        later = torch.arange(keys.shape[1], device=query.device) > position[:, None]
        return (scores.masked_fill(later, float("-inf")).softmax(-1)[:, :, None] * values).sum(1)


def get_inputs():
    cache = {"keys": torch.randn(batch, slots, width), "values": torch.randn(batch, slots, width)}
    state = {"cache": cache, "position": torch.randint(slots, (batch,))}
    return [torch.randn(batch, width), torch.randn(batch, width), torch.randn(batch, width), state]


def get_init_inputs():
    return []
