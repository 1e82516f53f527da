import torch
import torch.nn as nn

num_values, num_segments = 20000000, 50000


class Model(nn.Module):
    """Stable ascending sort of the int32 keys within each segment of one long array.

    Segment i is from offsets[i] up to offsets[i + 1]. The segments cover the array, differ widely in length, and may
    be empty. Keys have either sign and often repeat. Returns the sorted keys and the index in the whole array that
    each came from.
    """

    def forward(self, keys, offsets):
        bases = torch.arange(len(offsets) - 1, device=keys.device) << 32
        bases = bases.repeat_interleave(offsets[1:] - offsets[:-1], output_size=len(keys))
        order = (bases + keys).argsort(stable=True)
        return keys[order], order.int()


def get_inputs():
    # Squaring crowds the cuts at the start, so that the segments there are short or empty.
    cuts = (torch.randint(0, num_values + 1, (num_segments - 1,)) ** 2 // num_values).sort().values
    offsets = torch.cat([cuts.new_zeros(1), cuts, cuts.new_full((1,), num_values)]).int()
    keys = torch.randint(-(2**31), 2**31, (num_values,)) >> torch.randint(0, 32, (num_values,))
    return [keys.int(), offsets]


def get_init_inputs():
    return []
