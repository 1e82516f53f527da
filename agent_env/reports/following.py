"""Reports on runs again and again while they grow, reading each episode once."""

import math
import time
from collections.abc import Callable, Iterator

from agent_env.errors import InputError
from agent_env.reports.building import Reporter
from agent_env.reports.records import Report
from agent_env.runs.records import UNDER_WAY

EVERY_S = 30.0
# A large page takes long to write, and the machine may be the one that times kernels.
REST_FOR_EACH_SECOND = 4


class _Replaced(Exception):
    """An episode that is in the figures was stored again, as when a run is resumed."""


def follow_runs(new_reporter: Callable[[], Reporter], every_s: float) -> Iterator[Report]:
    """A report at once, and another whenever episodes have ended. It never stops."""
    if not 0 < every_s < math.inf:
        raise InputError(f"--every must be above 0, and is {every_s:g}")
    while True:
        with new_reporter() as reporter:
            try:
                yield from _until_replaced(reporter, every_s)
            except _Replaced:
                continue


def _until_replaced(reporter: Reporter, every_s: float) -> Iterator[Report]:
    rows, seen = [0] * len(reporter.runs), set[tuple[int, str]]()
    reported, pause_s = -1, every_s
    while True:
        for number, run in enumerate(reporter.runs):
            for row, episode in run.stored_after(rows[number]):
                rows[number] = row
                if (number, episode.id) in seen:
                    raise _Replaced
                if episode.stop_reason != UNDER_WAY:
                    seen.add((number, episode.id))
                    reporter.add(number, episode)
        if len(seen) > reported:
            started, reported = time.monotonic(), len(seen)
            report = reporter.report(reload_s=pause_s)
            pause_s = max(every_s, REST_FOR_EACH_SECOND * (time.monotonic() - started))
            yield report
        time.sleep(pause_s)
