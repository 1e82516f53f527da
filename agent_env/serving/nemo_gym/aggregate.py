"""A run's figures, under the names that NeMo Gym's own servers use. Masked rollouts count only towards coverage."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field

from agent_env.records import Record

TASK_INDEX = "_ng_task_index"
STATISTICS: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": statistics.fmean,
    "max": max,
    "min": min,
    "median": statistics.median,
    "std": lambda values: statistics.stdev(values) if len(values) > 1 else 0.0,
}
# Bounded, so that no sum of them overflows.
Figure = Annotated[float, Field(ge=-1e100, le=1e100)]


class Rollout(Record):
    task_index: int = Field(default=0, validation_alias=TASK_INDEX)
    mask_sample: bool = False
    reward: Figure | None = None
    correct: bool | None = None
    submissions: Figure | None = None


class Rollouts(Record):
    verify_responses: list[Rollout]


class Aggregate(Record):
    group_level_metrics: list[dict[str, int | float]]
    agent_metrics: dict[str, int | float]
    key_metrics: dict[str, int | float]


def aggregate(rollouts: Sequence[Rollout]) -> Aggregate:
    measured = [each for each in rollouts if not each.mask_sample and each.reward is not None]
    by_task = defaultdict[int, list[Rollout]](list)
    for rollout in measured:
        by_task[rollout.task_index].append(rollout)
    coverage = {
        "coverage/measured_rollouts": len(measured),
        "coverage/masked_rollouts": len(rollouts) - len(measured),
        "coverage/measured_tasks": len(by_task),
        "coverage/fully_masked_tasks": len({each.task_index for each in rollouts} - set(by_task)),
    }
    overall = _figures(measured)
    return Aggregate(
        group_level_metrics=[{TASK_INDEX: index, **_figures(by_task[index])} for index in sorted(by_task)],
        agent_metrics={**overall, **coverage},
        key_metrics={**{name: value for name, value in overall.items() if name.startswith("mean/")}, **coverage},
    )


def _figures(rollouts: Sequence[Rollout]) -> dict[str, float]:
    figures: dict[str, float] = {}
    for field in ("reward", "correct", "submissions"):
        if values := [float(value) for each in rollouts if (value := getattr(each, field)) is not None]:
            figures |= {f"{name}/{field}": statistic(values) for name, statistic in STATISTICS.items()}
    return figures
