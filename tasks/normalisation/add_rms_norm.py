import torch
import torch.nn as nn
import torch.nn.functional as F

num_tokens, hidden_size = 8192, 5120


class Model(nn.Module):
    """Adds a layer's output to the residual stream, and normalises each token by its root mean square.

    Returns the normalised tokens times a learned weight, and the new residual stream.
    """

    def __init__(self, hidden_size, eps):
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter((torch.rand(hidden_size) + 0.5).bfloat16())

    def forward(self, x, residual):
        stream = x + residual
        return F.rms_norm(stream, self.weight.shape, self.weight, self.eps), stream


def get_inputs():
    loudness = torch.rand(num_tokens, 1) * 2 + 0.1
    return [
        torch.randn(num_tokens, hidden_size, dtype=torch.bfloat16),
        (torch.randn(num_tokens, hidden_size) * loudness).bfloat16(),
    ]


def get_init_inputs():
    return [hidden_size, 1e-5]
