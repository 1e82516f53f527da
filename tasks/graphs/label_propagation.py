import math

import torch
import torch.nn as nn
import torch.nn.functional as F

num_nodes, num_edges = 1048576, 20971520


class Model(nn.Module):
    """One synchronous round of community detection: each node takes the label most common among its neighbours.

    A tie goes to the smallest label, and a node with no neighbours keeps its own. The graph is in CSR form, with rows
    of widely varying length. A neighbour that is listed twice votes twice. A label is any node's number.
    """

    def forward(self, row_ptr, neighbours, labels):
        nodes = len(labels)
        owner = torch.repeat_interleave(row_ptr.diff().long(), output_size=len(neighbours))
        ballots = (owner * nodes + labels[neighbours]).sort().values
        votes = torch.searchsorted(ballots, ballots, right=True) - torch.searchsorted(ballots, ballots)
        # More votes always outweigh a smaller label, and a node's own label stands with none.
        merit = votes * nodes + (nodes - 1 - ballots % nodes)
        best = (nodes - 1 - labels.long()).scatter_reduce(0, owner, merit, "amax")
        return (nodes - 1 - best % nodes).int()


def get_inputs():
    ends = torch.randn(num_nodes, dtype=torch.float64).exp().cumsum(0)
    # A few large communities and many tiny ones.
    community = (torch.rand(num_nodes) * math.log(num_nodes)).exp().long() % num_nodes
    return [
        F.pad((ends * num_edges / ends[-1]).round().int(), (1, 0)),
        torch.randint(0, num_nodes, (num_edges,), dtype=torch.int32),
        torch.randperm(num_nodes)[community].int(),
    ]


def get_init_inputs():
    return []
