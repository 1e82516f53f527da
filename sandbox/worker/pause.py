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
        self._began, self._granted_s, self._bounded = 0.0, 0.0, True
        self.over = threading.Event()
        self.over.set()

    def begin(self, bounded: bool) -> None:
        """A reference's rounds are not bounded, or a submission that is being imported could slow its baseline."""
        with self._lock:
            self.over.clear()
            self._paused, self._began, self._bounded = self._processes(), time.monotonic(), bounded
            self._granted_s = 0.0
            self._signal(signal.SIGSTOP, total_grace_s=MAX_PAUSE_S)

    def end(self) -> None:
        with self._lock:
            self._resume()

    def watch(self) -> None:
        """To be called many times a second."""
        with self._lock:
            lasted_s = time.monotonic() - self._began
            if not self._bounded:
                self._signal(signal.SIGSTOP, total_grace_s=lasted_s + MAX_PAUSE_S)
            elif lasted_s >= MAX_PAUSE_S:
                self._resume()

    def _resume(self) -> None:
        self._signal(signal.SIGCONT, total_grace_s=time.monotonic() - self._began)
        self._paused = []
        self.over.set()

    def _signal(self, number: int, total_grace_s: float) -> None:
        """The pause counts towards no deadline."""
        grace_s, self._granted_s = total_grace_s - self._granted_s, total_grace_s
        for process in self._paused:
            process.channel.deadline += grace_s
            with suppress(ProcessLookupError):
                os.killpg(process.pid, number)
