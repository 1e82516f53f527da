import torch
import torch.nn as nn

batch, in_features, out_features = 16384, 8192, 4096


class Model(nn.Module):
    """A layer of a binary neural network, from packed bits to packed bits.

    Activations and weights hold eight features to a byte, lowest bit first. A set bit stands for 1 and a clear bit
    for -1. An output bit is set where the dot product of a row of activations with a row of weights is at least that
    output's threshold. The result is packed in the same way.
    """

    def forward(self, activations, weights, thresholds):
        shifts = torch.arange(8, dtype=torch.uint8, device=activations.device)

        def signs(packed):
            return ((packed.unsqueeze(-1) >> shifts) & 1).flatten(1).to(torch.int8) * 2 - 1

        fired = torch._int_mm(signs(activations), signs(weights).T) >= thresholds
        return (fired.to(torch.uint8).unflatten(1, (-1, 8)) << shifts).sum(dim=-1, dtype=torch.uint8)


def get_inputs():
    return [
        torch.randint(0, 256, (batch, in_features // 8), dtype=torch.uint8),
        torch.randint(0, 256, (out_features, in_features // 8), dtype=torch.uint8),
        (torch.randn(out_features) * 0.5 * in_features**0.5).int(),
    ]


def get_init_inputs():
    return []
