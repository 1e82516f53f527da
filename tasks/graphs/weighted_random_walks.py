import torch
import torch.nn as nn
import torch.nn.functional as F

num_nodes, num_edges, num_walks, num_steps = 1048576, 16777216, 524288, 40


class Model(nn.Module):
    """The nodes that random walks visit on a weighted CSR graph, as (walks, steps + 1), with their starts first.

    running_weight[e] is the total whole-number weight of all edges before edge e, and ends with the total of all. Every
    weight is positive. A step takes its noise, which is never negative, modulo the weight of the node's row, and
    follows the edge in whose span of that weight the remainder falls. From an empty row, it returns to its start.
    """

    def forward(self, row_ptr, targets, running_weight, starts, noise):
        row_weight = running_weight[row_ptr]
        path = [starts]
        for draw in noise:
            low, high = row_weight[path[-1]], row_weight[path[-1] + 1]
            ticket = low + draw % (high - low).clamp(min=1)
            edge = (torch.searchsorted(running_weight, ticket, right=True) - 1).clamp(max=len(targets) - 1)
            path.append(torch.where(high > low, targets[edge], starts))
        return torch.stack(path, dim=1)


def get_inputs():
    ends = torch.randn(num_nodes, dtype=torch.float64).exp().cumsum(0)
    return [
        F.pad((ends * num_edges / ends[-1]).round().int(), (1, 0)),
        torch.randint(0, num_nodes, (num_edges,), dtype=torch.int32),
        F.pad(torch.randint(1, 17, (num_edges,)).cumsum(0).int(), (1, 0)),
        torch.randint(0, num_nodes, (num_walks,), dtype=torch.int32),
        torch.randint(0, 1 << 30, (num_steps, num_walks), dtype=torch.int32),
    ]


def get_init_inputs():
    return []
