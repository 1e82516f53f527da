import torch
import torch.nn as nn

num_values, num_segments = 40000000, 100000


class Model(nn.Module):
    """Inclusive running sums that start afresh in each segment of one long array.

    Segment i is from offsets[i] up to offsets[i + 1]. The segments cover the array, differ widely in length, and may
    be empty.
    """

    def forward(self, values, offsets):
        # In float32 the total of the earlier segments would swamp a short one.
        totals = values.cumsum(dim=0, dtype=torch.float64)
        starts = offsets[:-1]
        before = totals[(starts - 1).clamp(min=0)] * (starts > 0)
        before = before.repeat_interleave(offsets[1:] - starts, output_size=len(values))
        return (totals - before).to(values.dtype)


def get_inputs():
    # Squaring crowds the cuts at the start, so that the segments there are short or empty.
    cuts = (torch.randint(0, num_values + 1, (num_segments - 1,)) ** 2 // num_values).sort().values
    offsets = torch.cat([cuts.new_zeros(1), cuts, cuts.new_full((1,), num_values)]).int()
    return [torch.randn(num_values), offsets]


def get_init_inputs():
    return []
