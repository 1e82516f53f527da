"""Holds builds still while rounds are timed.

Cores of their own are not enough. Compilers share the memory system and, in a virtual machine, hyperthreads.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from agent_env.sandbox.contract.channel import Channel

# A submission decides how long its rounds take, and must not hold up the others' builds.
MAX_PAUSE_S = 1.0


class Pausable(Protocol):
    pid: int
    channel: Channel


class Pause:
    def __init__(self, processes: Callable[[], list[Pausable]]) -> None:
        self._processes, self._lock = processes, threading.Lock()
        self._paused: list[Pausable] = []
        self._began = 0.0
        self.over = threading.Event()
        self.over.set()

    def begin(self) -> None:
        with self._lock:
            self.over.clear()
            self._paused, self._began = self._processes(), time.monotonic()
            self._signal(signal.SIGSTOP, grace_s=MAX_PAUSE_S)

    def end(self, if_longer_s: float = 0.0) -> None:
        with self._lock:
            if (lasted_s := time.monotonic() - self._began) >= if_longer_s:
                self._signal(signal.SIGCONT, grace_s=lasted_s - MAX_PAUSE_S)
                self._paused = []
                self.over.set()

    def _signal(self, number: int, grace_s: float) -> None:
        """The pause counts towards no deadline."""
        for process in self._paused:
            process.channel.deadline += grace_s
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
