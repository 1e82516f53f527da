"""A lock that serves its waiters by the age of their work, but keeps those of one task together.

A task's judge is then still warm for its next submission, and a group ends sooner than if all groups took turns.
"""

import threading
from bisect import insort
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

# So that a task whose submissions keep coming can't hold up the others.
MOST_IN_A_ROW = 8


def next_in_line(waiting: Sequence[Hashable], last: Hashable, in_a_row: int) -> int:
    """From the waiters' tasks, oldest first, to the position of the one that goes next."""
    return waiting.index(last) if last in waiting and in_a_row < MOST_IN_A_ROW else 0


class TaskQueue:
    def __init__(self) -> None:
        self._guard, self._is_held = threading.Lock(), False
        self._waiting: list[tuple[float, Hashable, threading.Event]] = []
        self._last: Hashable = None
        self._in_a_row = 0

    @contextmanager
    def turn(self, task: Hashable, since: float) -> Iterator[None]:
        with self._guard:
            insort(self._waiting, (since, task, granted := threading.Event()), key=lambda waiter: waiter[0])
            if not self._is_held:
                self._grant()
        granted.wait()
        try:
            yield
        finally:
            with self._guard:
                self._grant()

    def stays_with_the_task(self) -> bool:
        """For the holder: whether the next turn is for its task too, as things stand."""
        with self._guard:
            return bool(self._waiting) and self._waiting[self._next()][1] == self._last

    def _next(self) -> int:
        return next_in_line([task for _, task, _ in self._waiting], self._last, self._in_a_row)

    def _grant(self) -> None:
        self._is_held = bool(self._waiting)
        if self._waiting:
            _, task, granted = self._waiting.pop(self._next())
            self._last, self._in_a_row = task, self._in_a_row + 1 if task == self._last else 1
            granted.set()
