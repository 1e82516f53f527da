import torch
import torch.nn as nn

num_documents, num_shingles, num_hashes = 8000, 2000000, 128


class Model(nn.Module):
    """MinHash signatures of documents, for finding near duplicates.

    Document d has the shingles `shingles[offsets[d] : offsets[d + 1]]`. Lengths are uneven, some are zero, and shingles
    may repeat. Hash h of a shingle x is (multipliers[h] * x + increments[h]) modulo the prime 2^31 - 1. All inputs are
    int32, not negative, and below that prime. The result, int32 (documents, hashes), is the least value that each hash
    takes in each document, or the prime for an empty one.
    """

    def forward(self, shingles, offsets, multipliers, increments):
        prime = 2**31 - 1
        hashes = (shingles.long()[:, None] * multipliers.long()).add_(increments.long()).remainder_(prime).int()
        document = torch.repeat_interleave(offsets.diff().long(), output_size=len(shingles))
        signatures = hashes.new_full((len(offsets) - 1, len(multipliers)), prime)
        return signatures.scatter_reduce_(0, document[:, None].expand_as(hashes), hashes, "amin")


def get_inputs():
    prime = 2**31 - 1
    cuts = torch.randint(0, num_shingles + 1, (num_documents - 1,))
    cuts = torch.where(torch.rand(num_documents - 1) < 0.05, cuts.roll(1), cuts).sort().values
    shingles = torch.randint(0, prime, (num_shingles,), dtype=torch.int32)
    return [
        torch.where(torch.rand(num_shingles) < 0.05, shingles.roll(7), shingles),
        torch.cat([cuts.new_zeros(1), cuts, cuts.new_full((1,), num_shingles)]).int(),
        torch.randint(1, prime, (num_hashes,), dtype=torch.int32),
        torch.randint(0, prime, (num_hashes,), dtype=torch.int32),
    ]


def get_init_inputs():
    return []
