"""Writes episodes to a run from a thread of its own, so that no state of the disk can fail or stall their players."""

import asyncio
import atexit
import logging
import threading
import time
from concurrent.futures import Future
from typing import Self

from agent_env.errors import SetupError
from agent_env.records import Task
from agent_env.runs.folder import PathLike, SharedRunWriter
from agent_env.runs.records import StoredEpisode
from agent_env.settings import Settings

log = logging.getLogger("agent_env")

# A player waits this long for its episode to be on disk, so that what it was told survives a crash.
WAIT_S = 5.0
RETRY_S, CLOSE_S = 5.0, 30.0
# Some hundreds of megabytes.
MOST_WAITING = 10_000


class RunRecorder:
    """Safe to share between threads. What comes in during one write goes into the next, as one transaction."""

    def __init__(self, folder: PathLike, kind: str, settings: Settings) -> None:
        self._run = SharedRunWriter(folder, kind, settings.for_a_run(), settings.formula, settings.judge_rules)
        self.lost = 0
        self._waiting: dict[str, tuple[Task, StoredEpisode]] = {}
        self._changed, self._written = threading.Condition(), _running()
        self._writing, self._writing_since = 0, 0.0
        self._failing = self._closed = False
        self._thread = threading.Thread(target=self._write_until_closed, name="recorder", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    @property
    def waiting(self) -> int:
        """The episodes that are not on disk yet."""
        return len(self._waiting) + self._writing

    def record(self, *played: tuple[Task, StoredEpisode]) -> None:
        """Returns once they are on disk, or the disk has proved slow or full. Each replaces the episode of its id."""
        if written := self._add(played):
            try:
                written.result(WAIT_S)
            except TimeoutError:
                return

    async def arecord(self, *played: tuple[Task, StoredEpisode]) -> None:
        if written := self._add(played):
            await asyncio.wait([asyncio.wrap_future(written)], timeout=WAIT_S)

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._changed:
            was_closed, self._closed = self._closed, True
            self._changed.notify()
        if not was_closed:
            self._thread.join(CLOSE_S)
            if missing := self.lost + self.waiting:
                log.warning("%s lacks episodes that could not be written: %d.", self._run.folder, missing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, played: tuple[tuple[Task, StoredEpisode], ...]) -> Future[None] | None:
        """None if the write is not worth waiting for."""
        with self._changed:
            is_slow = self._writing and time.monotonic() - self._writing_since > WAIT_S
            is_behind = self._failing or is_slow or self._closed
            for task, episode in played:
                if not is_behind or self.waiting < MOST_WAITING or episode.id in self._waiting:
                    self._waiting[episode.id] = task, episode
                    continue
                if not self.lost:
                    log.warning("Too many episodes wait for %s, so further ones are not recorded.", self._run.folder)
                self.lost += 1
            self._changed.notify()
            return None if is_behind or not played else self._written

    def _write_until_closed(self) -> None:
        with self._run:
            is_last = False
            while not is_last:
                with self._changed:
                    self._changed.wait_for(lambda: self._closed, RETRY_S * self._failing)
                    self._changed.wait_for(lambda: self._closed or self._waiting)
                    batch, written, is_last = self._waiting, self._written, self._closed
                    self._waiting, self._written = {}, _running()
                    self._writing, self._writing_since = len(batch), time.monotonic()
                failed = bool(batch) and not self._write(batch)
                with self._changed:
                    self._waiting = batch | self._waiting if failed else self._waiting
                    self._writing, self._failing = 0, failed
                written.set_result(None)

    def _write(self, batch: dict[str, tuple[Task, StoredEpisode]]) -> bool:
        try:
            self._run.put_all(batch.values())
        except SetupError as error:
            if not self._failing:
                log.warning("Recording has failed, and scoring goes on: %s. Episodes wait in memory.", error)
            return False
        if self._failing:
            log.warning("Recording to %s has resumed.", self._run.folder)
        return True


def _running() -> Future[None]:
    """So that none of those who share it can cancel it."""
    future = Future[None]()
    future.set_running_or_notify_cancel()
    return future
