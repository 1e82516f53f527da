import torch
import torch.nn as nn

num_vectors, dim, num_codes, num_stages = 65536, 128, 1024, 8


class Model(nn.Module):
    """Greedy residual vector quantisation of int8 vectors, with an int8 codebook for each stage.

    Each stage picks the code nearest to what is left of a vector, by Euclidean distance with ties to the lowest
    index, and subtracts it. The values are small enough for every dot product to be exact in float32. Returns the
    indices, as (vectors, stages), and what is left at the end.
    """

    def forward(self, vectors, codebooks):
        residual, codebooks = vectors.float(), codebooks.float()
        picked = []
        for codebook, norms in zip(codebooks, codebooks.square().sum(dim=-1), strict=True):
            nearest = torch.addmm(norms, residual, codebook.T, alpha=-2).argmin(dim=1)
            residual = residual - codebook[nearest]
            picked.append(nearest)
        return torch.stack(picked, dim=1).int(), residual.short()


def get_inputs():
    spread = torch.linspace(14, 4, num_stages).view(-1, 1, 1)
    return [
        (torch.randn(num_vectors, dim) * 32).round().clamp(-127, 127).to(torch.int8),
        (torch.randn(num_stages, num_codes, dim) * spread).round().clamp(-63, 63).to(torch.int8),
    ]


def get_init_inputs():
    return []
