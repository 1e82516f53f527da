"""Gives stages what they need of the device, across processes too."""

import fcntl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from agent_env.records import Device
from agent_env.sandbox.worker.profiles import TaskSetup
from agent_env.sandbox.worker.task_queue import MOST_IN_A_ROW, TaskQueue

QUIET_WAIT_S = 3.0


class DeviceLock:
    """A worker has one runner at a time, so a stage that needs a share of the device is given all of it."""

    def __init__(self, lock_fds: list[int], after_turn: Callable[[bool], None], notify: Callable[[str], None]) -> None:
        """`after_turn` is told whether this worker keeps the device for the same task."""
        self._queue, self._lock_fds = TaskQueue(), dict(zip(("cpu", "cuda"), lock_fds, strict=False))
        self._after_turn, self._notify, self._has_told = after_turn, notify, False
        self._held: Device | None = None
        self._turns = 0

    @contextmanager
    def hold(self, setup: TaskSetup, since: float) -> Iterator[None]:
        """`since` is when the work began, on the monotonic clock. It gives the place in the queue."""
        with self._queue.turn(setup.key, since):
            if self._held and self._held != setup.device:
                self._release(self._held)
            self._wait_for_other_processes(setup.device)
            self._held, self._turns = setup.device, self._turns + 1
            try:
                yield
            finally:
                # Within a group the judge keeps memory, which another process would then lack.
                if self._queue.stays_with_the_task() and self._turns < MOST_IN_A_ROW:
                    self._after_turn(True)
                else:
                    self._release(setup.device)

    def _release(self, device: Device) -> None:
        self._after_turn(False)
        self._held, self._turns = None, 0
        fcntl.flock(self._lock_fds[device], fcntl.LOCK_UN)

    def _wait_for_other_processes(self, device: Device) -> None:
        """Processes that share a device wait for one another all the time, so only the first long wait is told."""
        with suppress(BlockingIOError):
            fcntl.flock(self._lock_fds[device], fcntl.LOCK_EX | fcntl.LOCK_NB)
            return

        def tell() -> None:
            self._has_told = True
            self._notify(f"Waiting for the {'GPU' if device == 'cuda' else 'CPU'}, which another agent-env is using.")

        reminder = threading.Timer(QUIET_WAIT_S, tell)
        if not self._has_told:
            reminder.start()
        fcntl.flock(self._lock_fds[device], fcntl.LOCK_EX)
        reminder.cancel()
