import torch
import torch.nn as nn
import torch.nn.functional as F

num_pairs, query_length, target_length, alphabet_size = 4096, 256, 512, 20


class Model(nn.Module):
    """The best local alignment of each query with its target, with affine gap costs.

    `queries` and `targets` are uint8 (pairs, length), padded beyond their int32 lengths, which are at least one.
    Aligning two letters scores `substitution[query letter, target letter]`, which is int8. A gap of n letters in either
    sequence costs `gap_open` + n * `gap_extend`. Returns, as int32, the best scores (pairs,) and where those alignments
    end (pairs, 2): the indices of the last query letter and the last target letter. On a tie the lowest query index
    wins, then the lowest target index. Where nothing scores above zero, all three numbers are zero.
    """

    def __init__(self, gap_open, gap_extend):
        super().__init__()
        self.gap_open, self.gap_extend = gap_open, gap_extend

    def forward(self, queries, targets, query_lengths, target_lengths, substitution):
        profile, targets = substitution.int()[queries.long()], targets.long()
        rows, columns = (torch.arange(each.shape[1], device=each.device) for each in (queries, targets))
        padding, ramp = columns >= target_lengths[:, None], self.gap_extend * columns.int()
        score = torch.zeros_like(targets, dtype=torch.int32)
        vertical, row_bests = score - self.gap_open, []
        for letter_scores in profile.unbind(1):
            vertical = torch.maximum(vertical, score - self.gap_open) - self.gap_extend
            score = torch.maximum(F.pad(score[:, :-1], (1, 0)) + letter_scores.gather(1, targets), vertical).relu()
            horizontal = (score + ramp).cummax(1).values - (ramp + self.gap_open)
            score = torch.maximum(score, horizontal)
            row_bests.append(score.masked_fill(padding, 0).max(dim=1))
        scores, ends = (torch.stack(each, dim=1) for each in zip(*row_bests, strict=True))
        best, row = scores.masked_fill(rows >= query_lengths[:, None], 0).max(dim=1, keepdim=True)
        return best[:, 0], torch.cat([row, ends.gather(1, row)], dim=1).int()


def get_inputs():
    shape = (num_pairs, target_length)
    queries = torch.randint(0, alphabet_size, (num_pairs, query_length), dtype=torch.uint8)
    steps = torch.where(torch.rand(shape) < 0.06, torch.randint(-4, 7, shape), 1)
    source = steps.cumsum(1) + torch.randint(-target_length // 2, query_length // 2, (num_pairs, 1))
    conserved = (source >= 0) & (source < query_length) & (torch.rand(shape) < torch.rand(num_pairs, 1).sqrt())
    unrelated = torch.randint(0, alphabet_size, shape, dtype=torch.uint8)
    targets = torch.where(conserved, queries.gather(1, source.clamp(0, query_length - 1)), unrelated)
    lengths = [torch.randint(n // 2, n + 1, (num_pairs,), dtype=torch.int32) for n in (query_length, target_length)]
    mismatch = torch.randint(-6, 1, (alphabet_size, alphabet_size))
    substitution = torch.where(torch.eye(alphabet_size, dtype=torch.bool), mismatch + 10, mismatch)
    return [queries, targets, *lengths, substitution.to(torch.int8)]


def get_init_inputs():
    return [11, 1]
