import torch
import torch.nn as nn

num_reads, read_length, region_length = 600000, 150, 3000000


class Model(nn.Module):
    """Counts the bases that gaplessly aligned reads show at each position of a region, by strand.

    `bases` is uint8 (reads, read_length): 0 to 3, or 4 for an unknown base. `qualities` is uint8 of the same shape.
    Base j of a read lies at position `starts[read]` + j. The starts are int32, sorted, and may repeat, and a read may
    hang over either end of the region. Coverage is uneven. A base counts if it is known, lies in the region and has at
    least `min_quality`. The result is int32 (region_length, 2, 4), where the middle index is the read's `is_reverse`.
    """

    def __init__(self, region_length, min_quality):
        super().__init__()
        self.region_length, self.min_quality = region_length, min_quality

    def forward(self, bases, qualities, starts, is_reverse):
        position = starts[:, None] + torch.arange(bases.shape[1], device=bases.device, dtype=torch.int32)
        counted = (bases < 4) & (qualities >= self.min_quality) & (position >= 0) & (position < self.region_length)
        slot = 8 * position.clamp(0, self.region_length - 1) + 4 * is_reverse.int()[:, None] + bases.clamp(max=3)
        counts = starts.new_zeros(self.region_length * 8)
        return counts.index_add_(0, slot.flatten(), counted.flatten().int()).view(-1, 2, 4)


def get_inputs():
    anywhere = torch.randint(1 - read_length, region_length, (num_reads,))
    amplicons = torch.randint(0, region_length, (num_reads // 500 + 1,))
    amplified = amplicons[torch.randint(0, len(amplicons), (num_reads,))] + torch.randint(-20, 1, (num_reads,))
    return [
        torch.randint(0, 101, (num_reads, read_length), dtype=torch.uint8) // 25,
        torch.randint(2, 42, (num_reads, read_length), dtype=torch.uint8),
        torch.where(torch.rand(num_reads) < 0.3, amplified, anywhere).sort().values.int(),
        torch.rand(num_reads) < 0.5,
    ]


def get_init_inputs():
    return [region_length, 13]
