"""How runs differ, task by task. Pure.

Tasks differ far more than runs do, so two runs' own intervals can overlap where their difference is certain.
"""

from collections.abc import Callable, Iterator, Sequence

from agent_env.reports.estimates import geometric_mean_over_tasks, mean_over_tasks
from agent_env.reports.records import Estimate, RunComparison, RunReport, TaskFigures

Pairs = list[tuple[TaskFigures, TaskFigures]]


def comparisons(runs: Sequence[RunReport]) -> Iterator[RunComparison]:
    """Of each later run with the first, over the tasks that both were scored on."""
    first, *later = runs
    before = {(task.task_id, task.task_sha256): task for task in first.tasks if task.scored}
    for run in later:
        pairs = [(old, new) for new in run.tasks if new.scored and (old := before.get((new.task_id, new.task_sha256)))]
        ratios = [
            [new.geomean_speedup / old.geomean_speedup]
            for old, new in pairs
            if old.geomean_speedup and new.geomean_speedup
        ]
        yield RunComparison(
            run=run.name,
            against=first.name,
            pass_at_1=_difference(pairs, _pass_rate),
            fast_1=_difference(pairs, lambda task: task.faster / task.scored),
            mean_reward=_difference(pairs, lambda task: task.mean_reward),
            speedup_ratio=geometric_mean_over_tasks(ratios),
        )


def change_of(old: TaskFigures | None, new: TaskFigures | None) -> tuple[float, float | None] | None:
    """In a task's pass rate and its mean reward. None unless both runs were scored on it."""
    if not (old and new and old.scored and new.scored):
        return None
    reward = None if old.mean_reward is None or new.mean_reward is None else new.mean_reward - old.mean_reward
    return _pass_rate(new) - _pass_rate(old), reward


def _pass_rate(task: TaskFigures) -> float:
    return task.correct / task.scored


def _difference(pairs: Pairs, figure: Callable[[TaskFigures], float | None]) -> Estimate | None:
    figures = ((figure(old), figure(new)) for old, new in pairs)
    return mean_over_tasks([new - old for old, new in figures if old is not None and new is not None])
