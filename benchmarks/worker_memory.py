"""Samples the memory of a worker at work."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pynvml

EVERY_S = 0.25
LASTING_S = 10


class WorkerMemory(threading.Thread):
    """Builders and runners come and go, so this counts the processes that last, and the least that the GPU held."""

    def __init__(self, window: Callable[[], int]) -> None:
        super().__init__(daemon=True)
        self.window, self.stopped = window, threading.Event()
        self.host_mb: dict[int, float] = {}
        self.gpu_mb: dict[int, float] = defaultdict(lambda: float("inf"))

    def run(self) -> None:
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        while not self.stopped.wait(EVERY_S):
            window = self.window()
            self.gpu_mb[window] = min(self.gpu_mb[window], pynvml.nvmlDeviceGetMemoryInfo(gpu).used / 2**20)
            if window not in self.host_mb:
                self.host_mb[window] = sum(map(_lasting_mb, _descendants(os.getpid())))


def _descendants(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            children += map(int, listing.read_text().split())
    return children + [each for child in children for each in _descendants(child)]


def _lasting_mb(pid: int) -> float:
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        age_s = float(Path("/proc/uptime").read_text().split()[0]) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
        return int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20 if age_s > LASTING_S else 0
    return 0
