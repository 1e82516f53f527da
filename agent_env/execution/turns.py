"""Lets a suspect run with nothing beside it, so that it isn't blamed for what another submission does."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


class Turns:
    """Many together or one alone. Those who wait to be alone go first."""

    def __init__(self) -> None:
        self._door, self._emptied = threading.Lock(), threading.Condition()
        self._inside = 0

    def take(self, alone: bool) -> AbstractContextManager[None]:
        return self._alone() if alone else self._together()

    @contextmanager
    def _together(self) -> Iterator[None]:
        with self._door, self._emptied:
            self._inside += 1
        try:
            yield
        finally:
            with self._emptied:
                self._inside -= 1
                self._emptied.notify_all()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._door:
            with self._emptied:
                self._emptied.wait_for(lambda: not self._inside)
            yield
