"""The submissions that a server has taken on. All but the work itself runs on the event loop, so it needs no lock."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from agent_env.errors import SetupError
from agent_env.records import Verdict
from agent_env.remote.wire import HOLD_S
from agent_env.serving.metrics import Metrics
from agent_env.serving.problems import come_back_later

Result = TypeVar("Result")

# Long enough for a client that lost the answer to ask again.
KEPT_S = 120.0
STOPPING = "The server is stopping."


class WorkQueue:
    def __init__(self, capacity: int, may_wait: int, metrics: Metrics) -> None:
        self.length, self.draining = 0, False
        self._may_wait, self._metrics = may_wait, metrics
        self._threads, self._abandoned = CapacityLimiter(capacity), False
        self._joinable: dict[str, asyncio.Future[Verdict]] = {}
        metrics.submissions.set_function(lambda: self.length)

    def resize(self, capacity: int) -> None:
        self._threads.total_tokens = capacity

    def require_open(self) -> None:
        if self.draining:
            raise come_back_later(HTTPStatus.SERVICE_UNAVAILABLE, STOPPING)

    def require_room(self) -> None:
        self.require_open()
        if self.length >= self._threads.total_tokens + self._may_wait:
            raise come_back_later(HTTPStatus.TOO_MANY_REQUESTS, "The queue is full.")

    @contextmanager
    def place(self) -> Iterator[None]:
        self.length += 1
        try:
            yield
        finally:
            self.length -= 1

    async def run(self, work: Callable[[], Result]) -> Result:
        """For one who holds a place."""
        return await to_thread.run_sync(self._unless_abandoned, work, limiter=self._threads)

    async def verdict(self, measure: Callable[[], Verdict], key: str | None) -> Verdict | None:
        """With a key, None means not yet. Asking again joins the same work, even once the queue is full or drains."""
        if key is None:
            return await self._start(measure)
        if not (job := self._joinable.get(key)):
            job = self._joinable[key] = self._start(measure)
            job.add_done_callback(partial(self._forget_in_time, key))
        await asyncio.wait([job], timeout=HOLD_S)
        return job.result() if job.done() else None

    def abandon(self) -> None:
        """Or what still waits would start new workers in a closed environment."""
        self._abandoned = True

    def _start(self, measure: Callable[[], Verdict]) -> asyncio.Future[Verdict]:
        self.require_room()
        self.length += 1
        job, started = asyncio.create_task(self.run(measure)), time.monotonic()
        job.add_done_callback(lambda _: self._finish(job, time.monotonic() - started))
        return job

    def _finish(self, job: asyncio.Future[Verdict], seconds: float) -> None:
        self.length -= 1
        if _succeeded(job):
            self._metrics.count(job.result(), seconds)

    def _forget_in_time(self, key: str, job: asyncio.Future[Verdict]) -> None:
        """A failure at once, so that asking again tries again."""
        job.get_loop().call_later(KEPT_S if _succeeded(job) else 0, self._joinable.pop, key)

    def _unless_abandoned(self, work: Callable[[], Result]) -> Result:
        if self._abandoned:
            raise SetupError(STOPPING)
        return work()


def _succeeded(job: asyncio.Future[Verdict]) -> bool:
    return not job.cancelled() and not job.exception()
