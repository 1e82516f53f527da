import torch
import torch.nn as nn
import torch.nn.functional as F

num_items, num_subspaces, sub_dim, num_queries = 2097152, 32, 4, 32


class Model(nn.Module):
    """The squared distance from every product-quantised item to every query, as (items, queries).

    An item has a byte for each subspace, which picks one of that subspace's centroids in codebooks. Those centroids,
    end to end, are the item's vector. Queries are not quantised.
    """

    def forward(self, codes, codebooks, queries):
        subspaces, centroids, width = codebooks.shape
        parts = queries.view(-1, subspaces, width).transpose(0, 1)
        table = (codebooks.unsqueeze(2) - parts.unsqueeze(1)).square().sum(-1)
        starts = centroids * torch.arange(subspaces, dtype=torch.int32, device=codes.device)
        return F.embedding_bag(codes + starts, table.flatten(0, 1).contiguous(), mode="sum")


def get_inputs():
    return [
        torch.randint(0, 256, (num_items, num_subspaces), dtype=torch.uint8),
        torch.randn(num_subspaces, 256, sub_dim),
        torch.randn(num_queries, num_subspaces * sub_dim),
    ]


def get_init_inputs():
    return []
