import torch
import torch.nn as nn

num_records, bits = 24000000, 8


class Model(nn.Module):
    """Stable partition of records by a hash of their keys, as before a hash join.

    Keys are not negative, and some are very frequent. A record's partition is the top `bits` bits of the low 32 bits
    of key * multiplier. Returns the keys and the payloads in order of partition, each partition in its original
    order, and the offsets at which the partitions start, followed by the total. A partition may be empty.
    """

    def __init__(self, bits, multiplier):
        super().__init__()
        self.bits, self.multiplier = bits, multiplier

    def forward(self, keys, payloads):
        partition = (((keys.long() * self.multiplier) & 0xFFFFFFFF) >> (32 - self.bits)).short()
        partition, order = partition.sort(stable=True)
        every = torch.arange(2**self.bits + 1, dtype=partition.dtype, device=keys.device)
        return keys[order], payloads[order], torch.searchsorted(partition, every, out_int32=True)


def get_inputs():
    keys = torch.randint(0, 2**31 - 1, (num_records,), dtype=torch.int32)
    return [keys >> torch.randint(0, 30, (num_records,), dtype=torch.int32), torch.randn(num_records)]


def get_init_inputs():
    return [bits, 2654435761]
