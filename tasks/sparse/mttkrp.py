import torch
import torch.nn as nn
import torch.nn.functional as F

size_i, size_j, num_entries, rank = 65536, 131072, 8388608, 32


class Model(nn.Module):
    """The matricised tensor times Khatri-Rao product, the main step in the CP decomposition of a sparse tensor.

    The entry at (i, j, k) adds its value times the elementwise product of factor_j[j] and factor_k[k] to row i of the
    result. Entries are sorted by i alone, and may repeat. Slices vary widely in size, and an empty one gives zeros.
    """

    def __init__(self, size_i):
        super().__init__()
        self.size_i = size_i

    def forward(self, index_i, index_j, index_k, values, factor_j, factor_k):
        terms = values.unsqueeze(1) * factor_j[index_j] * factor_k[index_k]
        return terms.new_zeros(self.size_i, terms.shape[1]).index_add_(0, index_i, terms)


def get_inputs():
    # Capped, since the rounding error of a far longer slice would exceed a tolerance that the typical ones set.
    ends = (1.5 * torch.randn(size_i, dtype=torch.float64)).clamp(max=3.5).exp().cumsum(0)
    slice_sizes = F.pad((ends * num_entries / ends[-1]).round().long(), (1, 0)).diff()
    size_k = size_j // 3
    return [
        torch.repeat_interleave(slice_sizes, output_size=num_entries).int(),
        torch.randint(0, size_j, (num_entries,), dtype=torch.int32),
        torch.randint(0, size_k, (num_entries,), dtype=torch.int32),
        torch.randn(num_entries),
        torch.randn(size_j, rank),
        torch.randn(size_k, rank),
    ]


def get_init_inputs():
    return [size_i]
