"""Chooses the worker for a submission, and bounds how many wait inside each."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

Worker = TypeVar("Worker")

# Each worker admits a task and times its reference for itself. So a task stays at home unless that is this much busier.
HOME_LEAD = 2


class Dispatcher(Generic[Worker]):
    def __init__(self, workers: Sequence[Worker], room_in_each: int) -> None:
        self.workers, self.room_in_each = workers, room_in_each
        self._loads, self._changed = [0] * len(workers), threading.Condition()

    @contextmanager
    def turn(self, task_sha256: str) -> Iterator[Worker]:
        loads, home = self._loads, int(task_sha256, 16) % len(self.workers)
        with self._changed:
            self._changed.wait_for(lambda: min(loads) < self.room_in_each)
            stays = loads[home] <= min(loads) + HOME_LEAD and loads[home] < self.room_in_each
            chosen = home if stays else loads.index(min(loads))
            loads[chosen] += 1
        try:
            yield self.workers[chosen]
        finally:
            with self._changed:
                loads[chosen] -= 1
                self._changed.notify()
