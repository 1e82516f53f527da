"""Work that nobody waits for yet. It has a few threads of its own, so it takes no job's place."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor

# What is dropped is done when it is first needed.
MAX_WAITING = 1024


class Background:
    def __init__(self, threads: int, on_error: Callable[[BaseException], object]) -> None:
        self._threads, self._on_error = ThreadPoolExecutor(threads), on_error
        self._lock, self._pending = threading.Lock(), set[Hashable]()

    def start(self, key: Hashable, work: Callable[[], object]) -> None:
        """Unless work with this key is waiting or under way."""
        with self._lock:
            if key not in self._pending and len(self._pending) < MAX_WAITING:
                self._pending.add(key)
                self._threads.submit(self._run, key, work)

    def _run(self, key: Hashable, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            self._on_error(error)
        finally:
            with self._lock:
                self._pending.remove(key)
