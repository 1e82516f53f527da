import torch
import torch.nn as nn

batch, num_fields, dim = 32768, 26, 128


class Model(nn.Module):
    """The interaction layer of DLRM: a sample's dense vector, then the dot product of every pair of its vectors.

    Its vectors are the dense one, numbered zero, and then its embeddings. The pairs (i, j) with j < i are in order of
    i, and then of j.
    """

    def forward(self, dense, embeddings):
        vectors = torch.cat([dense.unsqueeze(1), embeddings], dim=1)
        count = vectors.shape[1]
        i, j = torch.tril_indices(count, count, offset=-1, device=dense.device)
        return torch.cat([dense, torch.bmm(vectors, vectors.mT)[:, i, j]], dim=1)


def get_inputs():
    # Keeps the products about as large as the dense values beside them.
    spread = dim**-0.25
    return [
        spread * torch.randn(batch, dim, dtype=torch.bfloat16),
        spread * torch.randn(batch, num_fields, dim, dtype=torch.bfloat16),
    ]


def get_init_inputs():
    return []
