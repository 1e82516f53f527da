import math

import torch
import torch.nn as nn

batch, vocab_size, history_len = 384, 128256, 1024
FIXED_INPUTS = ["temperature", "min_p"]


class Model(nn.Module):
    """Next-token probabilities after penalties for repetition, a temperature and min-p filtering.

    A row of history lists a sequence's earlier tokens, with repeats, padded with -1; it may be all padding. A token
    that occurs there has its logit lowered by the row's presence penalty once, and by its frequency penalty for each
    occurrence. Logits are then divided by a positive temperature. Tokens less than min_p times as likely as the
    likeliest get probability zero, and the rest sum to one.
    """

    def forward(self, logits, history, presence, frequency, temperature, min_p):
        counts = torch.zeros_like(logits).scatter_add_(1, history.clamp(min=0), (history >= 0).to(logits.dtype))
        logits = logits - presence.unsqueeze(1) * (counts > 0) - frequency.unsqueeze(1) * counts
        logits = logits / temperature.unsqueeze(1)
        floor = logits.amax(dim=1, keepdim=True) + min_p.log().unsqueeze(1)
        return logits.masked_fill(logits < floor, -math.inf).softmax(dim=1)


def get_inputs():
    # A sequence keeps returning to a few tokens, and the model favours them.
    favourites = torch.randint(0, vocab_size, (batch, history_len))
    history = favourites.gather(1, (torch.rand(batch, history_len) ** 3 * (history_len - 1)).long())
    logits = (torch.randn(batch, vocab_size) * 2).scatter_(1, favourites, torch.randn(batch, history_len) * 2 + 4)
    lengths = torch.randint(0, history_len + 1, (batch, 1))
    return [
        logits,
        history.masked_fill(torch.arange(history_len) >= lengths, -1),
        torch.rand(batch),
        torch.rand(batch) * 0.5,
        torch.rand(batch) + 0.5,
        torch.rand(batch) * 0.1 + 0.005,
    ]


def get_init_inputs():
    return []
