"""Progress on standard error: a bar at a terminal or in a notebook, and in a log a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Update = Callable[[int, str], None]
"""Takes how many are done, and a note."""

# An item can take minutes, and items end in bursts.
PACE_OVER_S = 1800
LINE_EVERY_S = 30.0


@contextmanager
def show_progress(
    total: int, line: str, *, first_line_s: float = LINE_EVERY_S, line_every_s: float = LINE_EVERY_S, done: int = 0
) -> Iterator[Update]:
    """`line` is what a log gets, with the fields `done`, `total` and `note`. Updates are cheap, so any rate will do."""
    from rich.console import Console  # late, so that only a run that shows progress waits for it
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, markup=False, highlight=False)
    if not (console.is_interactive or console.is_jupyter):
        yield _log_lines(total, line, first_line_s, line_every_s)
        return
    columns = BarColumn(None), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
    # Lines for the same terminal must go above the bar, and those for a file or a pipe must stay there.
    with Progress(
        *columns,
        console=console,
        transient=True,
        speed_estimate_period=PACE_OVER_S,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        row = bar.add_task("", total=total, completed=done)
        yield lambda done, note: bar.update(row, completed=done, description=note)


def map_with_progress(
    work: Callable[[Item], Outcome], items: Sequence[Item], *, threads: int, line: str, note: str
) -> list[Outcome]:
    """In order. An error or an interrupt drops the items that have not begun, and waits for none."""
    outcomes, pool = list[Outcome](), ThreadPoolExecutor(threads)
    try:
        with show_progress(len(items), line) as update:
            for outcome in pool.map(work, items):
                outcomes.append(outcome)
                update(len(outcomes), note)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return outcomes


def _log_lines(total: int, line: str, first_s: float, every_s: float) -> Update:
    due = time.monotonic() + first_s

    def update(done: int, note: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            print(line.format(done=done, total=total, note=note), file=sys.stderr, flush=True)
            due = time.monotonic() + every_s

    return update
