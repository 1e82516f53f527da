import torch
import torch.nn as nn

num_queries, library_size, num_bits = 1024, 131072, 2048


class Model(nn.Module):
    """For each query molecule, the highest Tanimoto similarity in a library, and the index of the entry that has it.

    A row is a fingerprint with eight bits packed in each byte. The similarity is the number of bits that are set in
    both over the number set in either, or 0 if both are empty. The library has repeats. Ties go to the lowest index.
    """

    def forward(self, queries, library):
        shifts = torch.arange(8, dtype=torch.uint8, device=queries.device)
        # Half precision is exact for counts up to the length of these fingerprints.
        a, b = (((packed[..., None] >> shifts) & 1).flatten(1).half() for packed in (queries, library))
        both = (a @ b.T).float()
        either = (a.sum(1).float()[:, None] + b.sum(1).float()).sub_(both).clamp_(min=1)
        similarity, index = both.div_(either).max(dim=1)
        return similarity, index


def fingerprints(count):
    a, b, c = torch.randint(0, 256, (3, count, num_bits // 8), dtype=torch.uint8)
    share = torch.rand(count, 1)
    return a & b & c * (torch.rand(count, num_bits // 8) < 0.3 + share) * (share > 0.02)


def get_inputs():
    library = fingerprints(library_size)
    twins = library[torch.randint(0, library_size, (library_size,))]
    library = torch.where(torch.rand(library_size, 1) < 0.1, twins, library)
    relatives = library[torch.randint(0, library_size, (num_queries,))]
    inherited = torch.rand(num_queries, num_bits // 8) < 2 * torch.rand(num_queries, 1) - 1
    return [torch.where(inherited, relatives, fingerprints(num_queries)), library]


def get_init_inputs():
    return []
