import torch
import torch.nn as nn
import torch.nn.functional as F

num_tokens, hidden_size, vocab_size = 4096, 2048, 49152


class Model(nn.Module):
    """Log-probability of each sampled token, from the last hidden states and the output embedding.

    The logits are hidden @ embedding.T over the temperature. The result is in float32, and is zero where the token
    is -1.
    """

    def __init__(self, temperature):
        super().__init__()
        self.temperature = temperature

    def forward(self, hidden, embedding, tokens):
        logits = F.linear(hidden, embedding).float() / self.temperature
        return -F.cross_entropy(logits, tokens, ignore_index=-1, reduction="none")


def get_inputs():
    confidence = (torch.rand(num_tokens, 1) * 3 + 1) / hidden_size**0.5
    tokens = torch.randint(0, vocab_size, (num_tokens,))
    return [
        (torch.randn(num_tokens, hidden_size) * confidence).bfloat16(),
        torch.randn(vocab_size, hidden_size, dtype=torch.bfloat16),
        tokens.masked_fill(torch.rand(num_tokens) < 0.1, -1),
    ]


def get_init_inputs():
    return [0.8]
