import torch
import torch.nn as nn

num_reads, read_length, k, window = 4096, 10000, 15, 10


class Model(nn.Module):
    """Finds the minimiser of each run of `window` consecutive k-mers, as read mappers do to choose their seeds.

    `bases` is uint8 (reads, length): 0 to 3 for A, C, G and T, and 4 for an unknown base. Reads have tandem repeats and
    unknown stretches. A k-mer's code reads it in base four, first base highest, and fits in 30 bits. The smaller of its
    code and its reverse complement's is hashed. The result is int32 (reads, length - k - window + 2): the position in
    the read of each run's k-mer of least hash, the leftmost on a tie. K-mers with an unknown base are passed over, and
    a run that has no other gives -1.
    """

    def __init__(self, k, window):
        super().__init__()
        self.k, self.window = k, window

    def forward(self, bases):
        kmers = bases.unfold(1, self.k, 1)
        digits = bases.clamp(max=3).int().unfold(1, self.k, 1)
        code, backwards = digits[..., 0], digits[..., -1]
        for at in range(1, self.k):
            code = digits[..., at].add(code, alpha=4)
            backwards = digits[..., -1 - at].add(backwards, alpha=4)
        canonical = torch.minimum(code, 4**self.k - 1 - backwards).long()
        hashed = (canonical * 2654435761 + 1013904223) & (2**32 - 1)
        hashed = (hashed ^ (hashed >> 15)).masked_fill(kmers.amax(2) > 3, 2**32)
        least, offset = hashed.unfold(1, self.window, 1).min(dim=2)
        position = offset + torch.arange(offset.shape[1], device=bases.device)
        return position.masked_fill(least == 2**32, -1).int()


def get_inputs():
    at = torch.arange(read_length)
    stretch = torch.rand(num_reads, read_length // 50 + 1)[:, at // 50]
    bases = torch.randint(0, 4, (num_reads, read_length), dtype=torch.uint8)
    bases = torch.where(stretch < 0.1, bases[:, at - at % 50 + at % 50 % 3], bases)
    return [bases.masked_fill((stretch > 0.97) | (torch.rand(num_reads, read_length) < 0.003), 4)]


def get_init_inputs():
    return [k, window]
