"""Histograms of speedups, on a logarithmic scale that has an edge at 1. Pure."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from agent_env.reports.records import Bin, RunReport

BINS_PER_DOUBLING = 4


def histogram(speedups: Iterable[float]) -> tuple[Bin, ...]:
    """A bin holds its upper edge, since a speedup of 1 is not faster. Empty bins are left out."""
    counts = Counter(math.ceil(math.log2(speedup) * BINS_PER_DOUBLING) - 1 for speedup in speedups)
    return tuple(_bin(step, 1, counts[step]) for step in sorted(counts))


def on_one_axis(runs: Sequence[RunReport], most_bins: int) -> list[list[Bin]]:
    """The same bins for every run, merged until they are few enough, and reaching to both sides of 1."""
    steps = [
        {round(math.log2(each.above) * BINS_PER_DOUBLING): each.episodes for each in run.histogram} for run in runs
    ]
    if not any(steps):
        return []
    reach = [-BINS_PER_DOUBLING, BINS_PER_DOUBLING - 1, *(step for counts in steps for step in counts)]
    width = 1
    while max(reach) // width - min(reach) // width >= most_bins:
        width = width * 2 if width < BINS_PER_DOUBLING else width + BINS_PER_DOUBLING
    starts = range(min(reach) // width * width, max(reach) + 1, width)
    return [
        [_bin(start, width, sum(counts.get(start + n, 0) for n in range(width))) for start in starts]
        for counts in steps
    ]


def _bin(step: int, width: int, episodes: int) -> Bin:
    return Bin(
        above=2 ** (step / BINS_PER_DOUBLING), up_to=2 ** ((step + width) / BINS_PER_DOUBLING), episodes=episodes
    )
