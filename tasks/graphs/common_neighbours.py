import torch
import torch.nn as nn
import torch.nn.functional as F

num_nodes, max_degree, num_pairs = 262144, 96, 1048576


class Model(nn.Module):
    """Link prediction scores: for each pair of nodes, how many neighbours they share, and their Adamic-Adar index.

    A row of neighbours starts with degree[i] distinct nodes in rising order, perhaps none, and is padded with the
    number of nodes. The index is the sum of 1 / log(max(degree[w], 2)) over the shared neighbours w. Pairs may repeat,
    and may name one node twice.
    """

    def forward(self, neighbours, degree, pairs):
        nodes, width = neighbours.shape
        left, right = neighbours[pairs[:, 0]], neighbours[pairs[:, 1]]
        place = torch.searchsorted(right, left).clamp_(max=width - 1)
        shared = (right.gather(1, place) == left) & (left < nodes)
        weight = F.pad(1 / degree.clamp(min=2).log(), (0, 1))
        return shared.sum(1, dtype=torch.int32), (weight[left] * shared).sum(1)


def get_inputs():
    degree = torch.randint(0, max_degree + 1, (num_nodes,), dtype=torch.int32)
    # Neighbours and pairs are near in number, as in a graph that is ordered by community, so that many are shared.
    hops = torch.randint(1, 5, (num_nodes, max_degree)).cumsum(1)
    nearby = (torch.arange(num_nodes).unsqueeze(1) + hops) % num_nodes
    neighbours = nearby.masked_fill(torch.arange(max_degree) >= degree.unsqueeze(1), num_nodes).int().sort(1).values
    first = torch.randint(0, num_nodes, (num_pairs,))
    second = (first + torch.randint(-max_degree, max_degree + 1, (num_pairs,))) % num_nodes
    return [neighbours, degree, torch.stack([first, second], dim=1).int()]


def get_init_inputs():
    return []
