"""Tells a runner that is stuck in one kernel from one that is slow, but is compiling, loading or tuning.

Those touch new memory all the time, and an endless kernel touches none. A runner also touches some when it is asked to,
which it can only do while Python has control. It can forge either sign, so progress never lengthens another deadline.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_env.sandbox.contract.rules import PROGRESS_PAGES, PROGRESS_SIGNAL
from agent_env.sandbox.worker.watchdog import usage_by_group

# Positions in /proc/PID/stat, counted from the state. Each has the process's own faults and its ended children's.
MINOR_FAULTS, MAJOR_FAULTS = (7, 8), (9, 10)
WAITS_FOR_THE_DISK = b"D"


class Reading(NamedTuple):
    at_s: float
    """On a clock that stands still while the runner waits for a core."""
    minor_faults: int
    major_faults: int
    waits_for_the_disk: bool


class Progress:
    def __init__(self, runner_pid: int) -> None:
        self._pid, self._stalled_s = runner_pid, 0.0
        self._last: Reading | None = None

    def stalled_s(self) -> float:
        """For how long the looks before this one, and this one, have found none."""
        last, self._last = self._last, (now := self._read())
        self._stalled_s = self._stalled_s + now.at_s - last.at_s if last and not has_progressed(last, now) else 0.0
        with suppress(ProcessLookupError):
            os.kill(self._pid, PROGRESS_SIGNAL)
        return self._stalled_s

    def _read(self) -> Reading:
        stats, waited_ns = [], 0
        for pid in usage_by_group([self._pid])[self._pid].living:
            with suppress(OSError):
                stats.append(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split())
        with suppress(OSError):
            waited_ns = int(Path(f"/proc/{self._pid}/schedstat").read_bytes().split()[1])
        minor, major = (sum(int(stat[at]) for stat in stats for at in kind) for kind in (MINOR_FAULTS, MAJOR_FAULTS))
        return Reading(
            time.monotonic() - waited_ns / 1e9, minor, major, any(stat[0] == WAITS_FOR_THE_DISK for stat in stats)
        )


def has_progressed(before: Reading, after: Reading) -> bool:
    """A few minor faults mean nothing, since Linux causes some to find out on which node a page is used."""
    touched = abs(after.minor_faults - before.minor_faults) >= PROGRESS_PAGES // 2
    return touched or after.major_faults != before.major_faults or after.waits_for_the_disk
