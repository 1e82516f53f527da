"""Shows a run's live counts on standard error: a bar on a terminal, and a line now and then in a log."""

import asyncio

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from agent_env.rollouts.summary import RolloutStats

BAR_EVERY_S, LINE_EVERY_S = 0.25, 60.0
# Episodes take minutes, and end in bursts.
PACE_OVER_S = 1800


async def show_progress(stats: RolloutStats) -> None:
    """Until it is cancelled."""
    console = Console(stderr=True, markup=False, highlight=False)
    while not (console.is_interactive or console.is_jupyter):
        console.print(f"{stats.summary().episodes}/{stats.planned} episodes: {_counts(stats)}", soft_wrap=True)
        await asyncio.sleep(LINE_EVERY_S)
    columns = BarColumn(None), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, speed_estimate_period=PACE_OVER_S) as bar:
        row = bar.add_task("", total=stats.planned, completed=stats.summary().episodes)
        while True:
            bar.update(row, completed=stats.summary().episodes, description=_counts(stats))
            await asyncio.sleep(BAR_EVERY_S)


def _counts(stats: RolloutStats) -> str:
    summary = stats.summary()
    reward = "" if summary.mean_reward is None else f", reward {summary.mean_reward:.3f}"
    busy = f"{stats.busy['generating']} generating, {stats.busy['scoring']} scoring"
    return f"{summary.correct} correct, {summary.unmeasured} unmeasured{reward}; {busy}"
