import torch
import torch.nn as nn

num_rows, left_len, right_len = 256, 49152, 32768


class Model(nn.Module):
    """Stable merge of two lists of key-value pairs in each row.

    Both lists are in ascending order of their keys, which may repeat within and between them. Pairs with equal keys
    keep their order, those of the left list first. Returns the merged keys and the merged values.
    """

    def forward(self, left_keys, left_values, right_keys, right_values):
        left_count, right_count, device = left_keys.shape[1], right_keys.shape[1], left_keys.device
        left_at = torch.searchsorted(right_keys, left_keys) + torch.arange(left_count, device=device)
        right_at = torch.searchsorted(left_keys, right_keys, right=True) + torch.arange(right_count, device=device)

        def merged(left, right):
            out = left.new_empty(len(left), left_count + right_count)
            return out.scatter_(1, left_at, left).scatter_(1, right_at, right)

        return merged(left_keys, right_keys), merged(left_values, right_values)


def sorted_keys(count):
    span = (torch.rand(num_rows, 1) + 1) * (left_len + right_len)
    gaps = (torch.rand(num_rows, count) ** 3 * (4 * span / count)).int()
    return gaps.cumsum(dim=1, dtype=torch.int32)


def get_inputs():
    return [
        sorted_keys(left_len),
        torch.randn(num_rows, left_len),
        sorted_keys(right_len),
        torch.randn(num_rows, right_len),
    ]


def get_init_inputs():
    return []
