"""The statistics of a report. Pure."""

import math
from collections.abc import Sequence
from statistics import fmean

from agent_env.reports.records import Estimate, Percentiles

RESAMPLES = 1000
# With fewer, or with equal values, resampling gives little but the tasks' own values, which would pass for certainty.
LEAST_TASKS_FOR_INTERVAL = 5


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The odds that k of the samples, drawn without replacement, hold a correct one. Unbiased."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def mean_over_tasks(values: Sequence[float]) -> Estimate | None:
    """Tasks are resampled, not episodes: those of one task succeed and fail together."""
    import numpy  # late, so that no other command waits for it

    if not values:
        return None
    array, low, high = numpy.asarray(values), None, None
    if len(values) >= LEAST_TASKS_FOR_INTERVAL and min(values) < max(values):
        draws = numpy.random.default_rng(0)
        means = [array[draws.integers(len(array), size=len(array))].mean() for _ in range(RESAMPLES)]
        low, high = numpy.percentile(means, [2.5, 97.5])
    return Estimate(value=array.mean(), low=low, high=high, tasks=len(values))


def geometric_mean_over_tasks(ratios_by_task: Sequence[Sequence[float]]) -> Estimate | None:
    logs = mean_over_tasks([fmean(map(math.log, ratios)) for ratios in ratios_by_task if ratios])
    if not logs:
        return None
    low, high = (None if bound is None else math.exp(bound) for bound in (logs.low, logs.high))
    return Estimate(value=math.exp(logs.value), low=low, high=high, tasks=logs.tasks)


def percentiles(values: Sequence[float]) -> Percentiles | None:
    import numpy

    if not values:
        return None
    least, p25, p50, p75, p95, most = numpy.percentile(values, [0, 25, 50, 75, 95, 100])
    return Percentiles(count=len(values), min=least, p25=p25, p50=p50, p75=p75, p95=p95, max=most)
