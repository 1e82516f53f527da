import torch
import torch.nn as nn

batch, num_residues, channels = 1, 768, 128


class Model(nn.Module):
    """The triangular multiplicative update by outgoing edges, from protein structure prediction.

    `pair` has a vector for each ordered pair of residues. Pair (i, j) gathers, channel by channel, the products of
    gated projections of pairs (i, k) and (j, k) over all k. Both projections are zero for a pair with a residue that
    is not `present`, and such residues may be anywhere. The sum is normalised, projected and gated.
    """

    def __init__(self, channels):
        super().__init__()
        self.norm_in, self.norm_out = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.project_in, self.gate_in = (nn.Linear(channels, 2 * channels, bias=False) for _ in range(2))
        self.project_out, self.gate_out = (nn.Linear(channels, channels, bias=False) for _ in range(2))
        for norm in (self.norm_in, self.norm_out):
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.normal_(norm.bias, std=0.1)
        self.to(torch.float16)

    def forward(self, pair, present):
        x = self.norm_in(pair)
        mask = (present[:, :, None] & present[:, None])[..., None]
        left, right = (self.project_in(x) * self.gate_in(x).sigmoid() * mask).chunk(2, dim=-1)
        gathered = torch.einsum("bikc,bjkc->bijc", left, right)
        return self.project_out(self.norm_out(gathered)) * self.gate_out(x).sigmoid()


def get_inputs():
    pair = torch.randn(batch, num_residues, num_residues, channels, dtype=torch.float16)
    return [pair, torch.rand(batch, num_residues) < 0.9]


def get_init_inputs():
    return [channels]
