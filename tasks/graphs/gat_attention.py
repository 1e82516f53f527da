import torch
import torch.nn as nn
import torch.nn.functional as F

num_nodes, num_edges, num_heads, head_dim = 169343, 2315598, 4, 64


class Model(nn.Module):
    """The message passing of a graph attention network, over a CSR graph whose rows are the receiving nodes.

    For each head, an edge's logit is the leaky ReLU of its sender's score plus its receiver's. A node gets the sum of
    its senders' features, weighted by the softmax of those logits over its row. Rows vary widely in length, may name a
    sender more than once, and may be empty, which gives zeros.
    """

    def __init__(self, negative_slope):
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, row_ptr, senders, sender_score, receiver_score, features):
        receivers = torch.repeat_interleave(row_ptr.diff(), output_size=len(senders))
        logits = F.leaky_relu(sender_score.float()[senders] + receiver_score.float()[receivers], self.negative_slope)
        weights = (logits - torch.segment_reduce(logits, "max", offsets=row_ptr)[receivers]).exp()
        weights = weights / torch.segment_reduce(weights, "sum", offsets=row_ptr)[receivers]
        messages = weights.unsqueeze(-1) * features[senders]
        return torch.segment_reduce(messages, "sum", offsets=row_ptr).to(features.dtype)


def get_inputs():
    ends = torch.randn(num_nodes, dtype=torch.float64).exp().cumsum(0)
    return [
        F.pad((ends * num_edges / ends[-1]).round().int(), (1, 0)),
        torch.randint(0, num_nodes, (num_edges,), dtype=torch.int32),
        torch.randn(num_nodes, num_heads, dtype=torch.float16),
        torch.randn(num_nodes, num_heads, dtype=torch.float16),
        torch.randn(num_nodes, num_heads, head_dim, dtype=torch.float16),
    ]


def get_init_inputs():
    return [0.2]
