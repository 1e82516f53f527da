"""Finds where in a run some kind of episode became more common. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# Of the likelihood ratio. It is about 4.5 standard errors, since the best of many places is taken, and taken again
# each time that a live run is read.
LEAST_EVIDENCE = 20.0
# In a long run, even a rise that matters to nobody is certain.
LEAST_RISE, LEAST_FACTOR = 0.05, 1.5


class Tally(NamedTuple):
    """Of one group at one place in the run."""

    at: int
    hits: int
    episodes: int


class Rise(NamedTuple):
    at: int
    before: float
    after: float


def find_rise(tallies: Iterable[Tally]) -> Rise | None:
    """The place that best splits the run into a lower rate and a higher one, if chance can't explain it."""
    groups = list(tallies)
    by_place: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0])
    for each in groups:
        by_place[each.at][0] += each.hits
        by_place[each.at][1] += each.episodes
    all_hits, all_episodes = sum(each.hits for each in groups), sum(each.episodes for each in groups)
    best, most, hits, episodes = None, 0.0, 0, 0
    for at in sorted(by_place):
        later = all_hits - hits, all_episodes - episodes
        if episodes and (rise := Rise(at, hits / episodes, later[0] / later[1])).after > rise.before:
            evidence = 2 * (_fit(hits, episodes) + _fit(*later) - _fit(all_hits, all_episodes))
            best, most = (rise, evidence) if evidence > most else (best, most)
        hits, episodes = hits + by_place[at][0], episodes + by_place[at][1]
    if not best or best.after < max(best.before + LEAST_RISE, best.before * LEAST_FACTOR):
        return None
    return best if most / _dispersion(groups, best) >= LEAST_EVIDENCE else None


def _fit(hits: int, episodes: int) -> float:
    """The log-likelihood of the counts, at their own rate."""
    return sum(count * math.log(count / episodes) for count in (hits, episodes - hits) if count)


def _dispersion(groups: list[Tally], rise: Rise) -> float:
    """The episodes of one task fail together, so they are less evidence than their number says."""
    rates = ((each, rise.after if each.at >= rise.at else rise.before) for each in groups)
    excess = [
        (each.hits - each.episodes * rate) ** 2 / (each.episodes * rate * (1 - rate))
        for each, rate in rates
        if 0 < rate < 1
    ]
    return max(1.0, sum(excess) / max(1, len(excess) - 1))
