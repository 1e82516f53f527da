import torch
import torch.nn as nn

num_rows, num_ids, dim = 262144, 524288, 128

FIXED_INPUTS = ["accumulator"]


class Model(nn.Module):
    """One step of row-wise Adagrad on an embedding table: the new table, and the new accumulators.

    A row's gradient is the sum of the gradients that carry its id. Its accumulator, which is positive, grows by the
    mean square of that sum. The row then moves against the gradient by learning_rate / (sqrt(accumulator) + eps) times
    it. Ids are in no order: a few rows have very many, and many have none.
    """

    def __init__(self, learning_rate, eps):
        super().__init__()
        self.learning_rate, self.eps = learning_rate, eps

    def forward(self, table, accumulator, ids, gradients):
        summed = torch.zeros_like(table).index_add_(0, ids, gradients)
        accumulator = accumulator + summed.square().mean(1)
        step = self.learning_rate / (accumulator.sqrt() + self.eps)
        return torch.addcmul(table, summed, step.unsqueeze(1), value=-1), accumulator


def get_inputs():
    popularity_rank = (torch.rand(num_ids).square() * num_rows).long() % num_rows
    return [
        0.1 * torch.randn(num_rows, dim),
        0.1 + 4 * torch.rand(num_rows),
        torch.randperm(num_rows)[popularity_rank].int(),
        torch.randn(num_ids, dim),
    ]


def get_init_inputs():
    return [0.05, 1e-8]
