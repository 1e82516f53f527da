"""Progress on standard error: a bar at a terminal, and in a log a line now and then."""

import sys
import time
from collections.abc import Iterable, Iterator

from agent_env.transcripts.records import Finding

LOG_EVERY_S = 30


def with_progress(findings: Iterable[Finding], total: int) -> Iterator[Finding]:
    if sys.stderr.isatty():
        yield from _with_a_bar(findings, total)
        return
    due = time.monotonic() + LOG_EVERY_S
    for done, finding in enumerate(findings, 1):
        if time.monotonic() >= due:
            print(f"Rescored {done:,} of {total:,} transcripts.", file=sys.stderr, flush=True)
            due = time.monotonic() + LOG_EVERY_S
        yield finding


def _with_a_bar(findings: Iterable[Finding], total: int) -> Iterator[Finding]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    # Lines for the same terminal must go above the bar, and those for a file or a pipe must stay there.
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        yield from bar.track(findings, total, description="Rescoring")
