import torch
import torch.nn as nn

num_nodes, num_edges = 2097152, 33554432

FIXED_INPUTS = ["rank", "teleport"]


class Model(nn.Module):
    """One power iteration of personalised PageRank: the new ranks, and their L1 distance from the old.

    Each node sends the damped share of its rank evenly along its outgoing edges. All else, with the whole rank of nodes
    that have no such edge, is dealt out in proportion to teleport. rank and teleport each sum to one, and out_degree
    counts each node's places in src. Edges are in no order and may repeat, and a few nodes receive very many.
    """

    def __init__(self, damping):
        super().__init__()
        self.damping = damping

    def forward(self, src, dst, out_degree, rank, teleport):
        share = rank / out_degree.clamp(min=1)
        received = torch.zeros_like(rank).index_add_(0, dst, share[src])
        dangling = (rank * (out_degree == 0)).sum()
        new_rank = self.damping * received + (1 - self.damping + self.damping * dangling) * teleport
        return new_rank, (new_rank - rank).abs().sum()


def get_inputs():
    src = torch.randperm(num_nodes)[torch.randint(0, num_nodes * 9 // 10, (num_edges,))]
    dst = torch.randperm(num_nodes)[(torch.rand(num_edges).square() * num_nodes).long() % num_nodes]
    out_degree = torch.bincount(src, minlength=num_nodes)
    rank, teleport = torch.randn(num_nodes).softmax(0), torch.randn(num_nodes).softmax(0)
    return [src.int(), dst.int(), out_degree.int(), rank, teleport]


def get_init_inputs():
    return [0.85]
