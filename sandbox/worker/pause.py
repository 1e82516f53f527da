"""Holds builds still while rounds are timed, by this worker or by another on the machine.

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
from agent_env.sandbox.worker.neighbours import Activity, Neighbours

# A submission decides how long its rounds take, and must not hold up the others' builds.
MAX_PAUSE_S = 1.0
LOOK_EVERY_S = 0.005
# For a neighbour to stop its builds. One that hangs must not hold up the rounds.
NEIGHBOURS_WAIT_S = 0.1


class Pausable(Protocol):
    pid: int
    channel: Channel


class Pause:
    def __init__(self, processes: Callable[[], list[Pausable]]) -> None:
        self._processes, self._lock = processes, threading.Lock()
        self._paused: list[Pausable] = []
        self._began, self._updated, self._bounded = 0.0, 0.0, True
        self._neighbours: Neighbours | None = None
        self._neighbours_held_s = 0.0
        """By one submission. A slow one has a burst for each call, and each would hold up the whole machine."""
        self._must_look = threading.Event()
        self.over = threading.Event()
        """Clear during this worker's own rounds."""
        self.over.set()

    def share_with(self, neighbours: Neighbours) -> None:
        self._neighbours = neighbours
        threading.Thread(target=self._follow_neighbours, daemon=True).start()

    def begin(self, bounded: bool) -> None:
        """A reference's rounds are not bounded, or a submission that is being imported could slow its baseline."""
        with self._lock:
            self.over.clear()
            self._began, self._bounded = time.monotonic(), bounded
            if not bounded:  # as for the probe that comes before each submission's timing
                self._neighbours_held_s = 0.0
            self._update()
        give_up = time.monotonic() + NEIGHBOURS_WAIT_S * (self._neighbours_held_s < MAX_PAUSE_S)
        while self._neighbours and self._neighbours.are(Activity.BUILDING) and time.monotonic() < give_up:
            time.sleep(LOOK_EVERY_S / 10)

    def end(self) -> None:
        with self._lock:
            self._finish()
            self._update()

    def watch(self) -> None:
        """To be called many times a second, and when a process has started."""
        with self._lock:
            if self._bounded and time.monotonic() - self._began >= MAX_PAUSE_S:
                self._finish()
            self._update()
            if not (self._bounded or self.over.is_set()):
                for process in self._paused:
                    _signal(process, signal.SIGSTOP)

    def _finish(self) -> None:
        if self._bounded and not self.over.is_set():
            self._neighbours_held_s += time.monotonic() - self._began
        self.over.set()

    def _follow_neighbours(self) -> None:
        while self._must_look.wait():
            self.watch()
            time.sleep(LOOK_EVERY_S)

    def _update(self) -> None:
        pausable, timing, neighbours = self._processes(), not self.over.is_set(), self._neighbours
        if neighbours:
            neighbours.announce(Activity.TIMING, timing and self._neighbours_held_s < MAX_PAUSE_S)
        holds = timing or bool(neighbours and neighbours.are(Activity.TIMING))
        self._hold(pausable if holds else [])
        if neighbours:
            neighbours.announce(Activity.BUILDING, bool(pausable) and not holds)
        if pausable and not timing:
            self._must_look.set()
        else:
            self._must_look.clear()

    def _hold(self, wanted: list[Pausable]) -> None:
        """A pause counts towards no deadline. Some time is lent in advance, so that none passes between two updates."""
        now = time.monotonic()
        for process in self._paused:
            process.channel.deadline += now - self._updated
            if process not in wanted:
                process.channel.grace_s = 0.0
                _signal(process, signal.SIGCONT)
        for process in wanted:
            if process not in self._paused:
                process.channel.grace_s = MAX_PAUSE_S
                _signal(process, signal.SIGSTOP)
        self._paused, self._updated = wanted, now


def _signal(process: Pausable, number: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)
