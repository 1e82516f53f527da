import math

import torch
import torch.nn as nn
import torch.nn.functional as F

num_pairs, query_frames, template_frames, feature_dim = 768, 300, 400, 39


class Model(nn.Module):
    """The cost of the best monotonic alignment of each query with its template.

    `queries` and `templates` are (pairs, frames, features), padded beyond their int32 lengths, which are at least one.
    Matching two frames costs one less their cosine similarity. A path runs from the first two frames to the last two,
    advances in either sequence or in both at each step, and may stray any distance from the diagonal. The result,
    (pairs,), is the least total cost of a path's matches.
    """

    def forward(self, queries, templates, query_lengths, template_lengths):
        rows, columns = queries.shape[1], templates.shape[1]
        cost = 1 - F.normalize(queries, dim=2) @ F.normalize(templates, dim=2).transpose(1, 2)
        table = F.pad(cost, (1, 0, 1, 0), value=math.inf).flatten(1)
        table[:, 0] = 0
        for diagonal in range(2, rows + columns + 1):
            # In the flattened table, the cells of an anti-diagonal are `columns` apart.
            first = max(1, diagonal - columns) * columns + diagonal
            end = min(rows, diagonal - 1) * columns + diagonal + 1
            here, left, above, both = (
                table[:, first - back : end - back : columns] for back in (0, 1, columns + 1, columns + 2)
            )
            here.add_(torch.minimum(torch.minimum(left, above), both))
        last = query_lengths.long() * (columns + 1) + template_lengths
        return table.gather(1, last[:, None])[:, 0]


def utterances(phones, frames):
    lengths = torch.randint(frames // 2, frames + 1, (num_pairs,), dtype=torch.int32)
    progress = (torch.arange(frames) / lengths[:, None]) ** (2 ** (2 * torch.rand(num_pairs, 1) - 1))
    phone = (progress * phones.shape[1]).long().clamp(max=phones.shape[1] - 1)
    spoken = phones.gather(1, phone[:, :, None].expand(-1, -1, feature_dim))
    return spoken + 0.6 * torch.randn(num_pairs, frames, feature_dim), lengths


def get_inputs():
    phones = torch.randn(num_pairs, query_frames // 8 + 1, feature_dim)
    queries, query_lengths = utterances(phones, query_frames)
    templates, template_lengths = utterances(phones, template_frames)
    return [queries, templates, query_lengths, template_lengths]


def get_init_inputs():
    return []
