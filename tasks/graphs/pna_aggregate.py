import torch
import torch.nn as nn
import torch.nn.functional as F

num_nodes, num_edges, feat_dim = 65536, 786432, 80


class Model(nn.Module):
    """Principal neighbourhood aggregation: four statistics of each node's messages, under three degree scalers.

    Node i has the messages from row_ptr[i] up to row_ptr[i + 1]. The statistics are the mean, the minimum, the maximum
    and sqrt(population variance + eps). The scalers are 1, s and 1 / s, with s = log(degree + 1) / mean_log_degree.
    The result is (nodes, scalers, statistics, features). Degrees vary widely, and a node with no messages gets zeros.
    """

    def __init__(self, mean_log_degree, eps):
        super().__init__()
        self.mean_log_degree, self.eps = mean_log_degree, eps

    def forward(self, row_ptr, messages):
        degree = row_ptr.diff()
        count = degree.clamp(min=1).to(messages.dtype).unsqueeze(1)
        mean = torch.segment_reduce(messages, "sum", offsets=row_ptr) / count
        centred = messages - mean.repeat_interleave(degree, dim=0, output_size=len(messages))
        variance = torch.segment_reduce(centred.square(), "sum", offsets=row_ptr) / count
        lowest = torch.segment_reduce(messages, "min", offsets=row_ptr)
        highest = torch.segment_reduce(messages, "max", offsets=row_ptr)
        statistics = torch.stack([mean, lowest, highest, (variance + self.eps).sqrt()], dim=1)
        statistics = statistics.masked_fill((degree == 0)[:, None, None], 0.0)
        scaler = (count.log1p() / self.mean_log_degree).unsqueeze(1)
        return torch.stack([statistics, statistics * scaler, statistics / scaler], dim=1)


def get_inputs():
    ends = torch.randn(num_nodes, dtype=torch.float64).exp().cumsum(0)
    return [F.pad((ends * num_edges / ends[-1]).round().int(), (1, 0)), torch.randn(num_edges, feat_dim)]


def get_init_inputs():
    return [2.1, 1e-5]
