import torch
import torch.nn as nn
import torch.nn.functional as F

num_sequences, length, num_motifs, motif_length = 4096, 1000, 16, 12


class Model(nn.Module):
    """Scores every site of DNA sequences against position weight matrices, on the better of the two strands.

    `bases` is uint8 (sequences, length): 0 to 3 for A, C, G and T, and 4 for an unknown base, which scores zero. A
    site's score is the sum of `log_odds[motif, base, position]` over its bases. The other strand reads the site
    backwards, with A and T swapped, and C and G. The result is (sequences, motifs, length - motif_length + 1).
    """

    def __init__(self, num_motifs, motif_length):
        super().__init__()
        frequencies = (1.5 * torch.randn(num_motifs, 4, motif_length)).softmax(1)
        self.log_odds = nn.Parameter(torch.log2(4 * frequencies))

    def forward(self, bases):
        one_hot = (bases[:, None] == torch.arange(4, device=bases.device)[:, None]).to(self.log_odds.dtype)
        return torch.maximum(F.conv1d(one_hot, self.log_odds), F.conv1d(one_hot, self.log_odds.flip(1, 2)))


def get_inputs():
    return [torch.randint(0, 101, (num_sequences, length), dtype=torch.uint8) // 25]


def get_init_inputs():
    return [num_motifs, motif_length]
