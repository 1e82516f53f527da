"""Samples the program counters of a runner's threads and child processes from outside.

It stops the process group, and reads where each thread is from /proc. Nothing in the group can block or forge that.
"""

import ctypes
import os
import random
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

RUNNING, IN_USER_CODE = b"running", b"-1 "
PATIENCE_S, POLL_S = 0.05, 5e-6
# In a virtual machine, a shorter sleep can be over before the core has been given up.
SHARED_CORE_POLL_S = 50e-6
CPU_CLOCK = 2
secret_rng, libc = random.SystemRandom(), ctypes.CDLL(None)


class Thread(NamedTuple):
    pid: int
    tid: int
    fd: int


@dataclass(frozen=True)
class Sample:
    pid: int
    stack: int
    address: int


@dataclass(frozen=True)
class Tick:
    at_ns: int
    samples: list[Sample]
    """One for each thread that was neither waiting nor in a system call."""


class Sampler:
    """Raises `PermissionError` for a process that has made itself unreadable."""

    def __init__(self, group: int, interval_s: float, shares_a_core: bool) -> None:
        self.group, self.interval_s, self._shares_a_core = group, interval_s, shares_a_core
        self._poll_s = SHARED_CORE_POLL_S if shares_a_core else POLL_S
        self.pids: set[int] = set()
        """All that were ever seen."""
        self._threads: list[Thread] = []
        self._first_cpu_ns: dict[int, int] = {}
        self._last_cpu_ns: dict[int, int] = {}
        self._newest_pid = b""

    @property
    def others_cpu_ns(self) -> int:
        """What the group's other processes used while it was sampled."""
        return sum(self._last_cpu_ns.values()) - sum(self._first_cpu_ns.values())

    def run(self, started: threading.Event, done: threading.Event) -> list[Tick]:
        ticks = []
        with open("/proc/loadavg", "rb") as self._load:
            try:
                self._find_threads()
                self._read_clocks()
                self._first_cpu_ns = dict(self._last_cpu_ns)
                started.set()
                rested_at = time.thread_time()
                while not done.is_set():
                    # A thread that has had more than its share of a core waits milliseconds for its next turn.
                    rest_s = time.thread_time() - rested_at if self._shares_a_core else 0.0
                    rested_at += rest_s
                    # At random, or work could be timed to fall between the samples.
                    time.sleep(rest_s + secret_rng.expovariate(1 / self.interval_s))
                    is_stale = self._newest_pid != self._read_newest_pid()
                    running = [thread for thread in self._threads if _state(thread.fd).startswith(RUNNING)]
                    if is_stale or running:
                        ticks.append(self._tick(running, done))
                self._read_clocks()
            finally:
                self._signal(signal.SIGCONT)
                self._close_threads()
        return ticks

    def _tick(self, running: list[Thread], done: threading.Event) -> Tick:
        # A signal to the group goes to its first thread. The others would work on until that one had a core.
        for thread in running:
            libc.tgkill(thread.pid, thread.tid, signal.SIGSTOP)
        self._signal(signal.SIGSTOP)
        self._find_threads()
        samples = []
        for pid, _, fd in self._threads:
            while (state := _state(fd)).startswith(RUNNING) and not done.is_set():
                time.sleep(self._poll_s)
                # The judge thaws the runner too.
                self._signal(signal.SIGSTOP)
            if state.startswith(IN_USER_CODE):
                stack, address = (int(word, 16) for word in state.split()[1:])
                samples += [Sample(pid, stack, address)] * bool(address)
        self._read_clocks()
        awaited = running[0].tid if running else self.group
        tick, turns = Tick(time.monotonic_ns(), samples), _turns_on_a_core(awaited)
        self._signal(signal.SIGCONT)
        # On a busy core it would otherwise be stopped again before it had run at all.
        ends = time.monotonic() + PATIENCE_S
        while turns and _turns_on_a_core(awaited) == turns and time.monotonic() < ends and not done.is_set():
            time.sleep(self._poll_s)
        return tick

    def _find_threads(self) -> None:
        """Only if a thread or a process has been started since the last look."""
        if (newest := self._read_newest_pid()) == self._newest_pid:
            return
        self._newest_pid = newest
        self._close_threads()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError, FileNotFoundError):
                if os.getpgid(pid) == self.group:
                    self.pids.add(pid)
                    for thread in Path(f"/proc/{pid}/task").iterdir():
                        self._open(pid, thread)

    def _open(self, pid: int, thread: Path) -> None:
        with suppress(ProcessLookupError, FileNotFoundError):
            try:
                self._threads.append(Thread(pid, int(thread.name), os.open(thread / "syscall", os.O_RDONLY)))
            except PermissionError:
                # The files of one that has ended belong to root.
                if b"VmSize" in (thread / "status").read_bytes():
                    raise

    def _read_newest_pid(self) -> bytes:
        return os.pread(self._load.fileno(), 128, 0).split()[-1]

    def _read_clocks(self) -> None:
        for pid in self.pids - {self.group}:
            with suppress(OSError):
                self._last_cpu_ns[pid] = time.clock_gettime_ns(~pid << 3 | CPU_CLOCK)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.group, number)

    def _close_threads(self) -> None:
        while self._threads:
            os.close(self._threads.pop().fd)


def _state(fd: int) -> bytes:
    try:
        return os.pread(fd, 256, 0)
    except ProcessLookupError:
        return b""


def _turns_on_a_core(tid: int) -> int:
    """0 for a thread that has ended."""
    with suppress(ProcessLookupError, FileNotFoundError), open(f"/proc/{tid}/schedstat", "rb", buffering=0) as file:
        return int(file.read(128).split()[2])
    return 0
