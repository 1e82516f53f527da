import torch
import torch.nn as nn
import torch.nn.functional as F

num_tables, batch, mean_bag_size, dim = 26, 8192, 20, 128


class Model(nn.Module):
    """Weighted sums of embeddings from many tables, laid side by side for each sample as (batch, tables * dim).

    The bag of table t and sample b is number t * batch + b, and runs from its offset to the next in ids and weights.
    An id is a row of the bag's own table. Ids repeat, bags vary widely in size, and an empty one gives zeros.
    """

    def forward(self, tables, offsets, ids, weights):
        count, rows, width = tables.shape
        samples = (len(offsets) - 1) // count
        places = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
        table_of_id = torch.bucketize(places, offsets[samples::samples].contiguous(), right=True, out_int32=True)
        pooled = F.embedding_bag(
            table_of_id * rows + ids,
            tables.flatten(0, 1),
            offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
        return pooled.view(count, samples, width).transpose(0, 1).reshape(samples, count * width)


def get_inputs():
    num_rows, num_ids = 8 * batch, num_tables * batch * mean_bag_size
    ends = torch.randn(num_tables * batch, dtype=torch.float64).exp().cumsum(0)
    return [
        torch.randn(num_tables, num_rows, dim, dtype=torch.float16),
        F.pad((ends * num_ids / ends[-1]).round().int(), (1, 0)),
        (torch.rand(num_ids).square() * num_rows).int() % num_rows,
        torch.rand(num_ids, dtype=torch.float16),
    ]


def get_init_inputs():
    return []
