"""The submissions that a server has taken on. All but the work itself runs on the event loop, so it needs no lock."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread

from agent_env.errors import SetupError
from agent_env.records import Verdict
from agent_env.remote.wire import HOLD_S
from agent_env.serving.fairness import FairLimiter, client
from agent_env.serving.metrics import Metrics
from agent_env.serving.problems import come_back_later

Result = TypeVar("Result")
Keep = Callable[[Verdict], Awaitable[None]]

# Long enough for a client that lost the answer to ask again.
KEPT_S = 120.0
STOPPING = "The server is stopping."


class WorkQueue:
    def __init__(self, capacity: int, may_wait: int, metrics: Metrics) -> None:
        self._lengths, self.draining = Counter[str](), False
        self._may_wait, self._metrics = may_wait, metrics
        self._threads, self._abandoned = FairLimiter(capacity), False
        self._unlimited = CapacityLimiter(math.inf)
        self._joinable: dict[str, asyncio.Future[Any]] = {}
        metrics.submissions.set_function(lambda: self.length)

    @property
    def length(self) -> int:
        # A copy, since the metrics read this from another thread.
        return sum(list(self._lengths.values()))

    def resize(self, capacity: int) -> None:
        self._threads.resize(capacity)

    def require_open(self) -> None:
        if self.draining:
            raise come_back_later(HTTPStatus.SERVICE_UNAVAILABLE, STOPPING)

    def require_room(self) -> None:
        """A client gets an even share of the queue, also once the others have filled it."""
        self.require_open()
        most = self._threads.capacity + self._may_wait
        if self.length >= most and self._lengths[client.get()] >= most // len({*self._lengths, client.get()}):
            raise come_back_later(HTTPStatus.TOO_MANY_REQUESTS, "The queue is full.")

    @contextmanager
    def place(self) -> Iterator[None]:
        self._lengths[whose := client.get()] += 1
        try:
            yield
        finally:
            self._lengths -= Counter([whose])

    async def run(self, work: Callable[[], Result]) -> Result:
        """For one who holds a place."""
        async with self._threads.place():
            return await to_thread.run_sync(self._unless_abandoned, work, limiter=self._unlimited)

    async def verdict(self, measure: Callable[[], Result], key: str | None, keep: Keep | None = None) -> Result | None:
        """With a key, None means not yet."""
        if key is None:
            return await self._start(measure, keep)
        await asyncio.wait([job := self.join(measure, key, keep)], timeout=HOLD_S)
        return job.result() if job.done() else None

    def join(self, measure: Callable[[], Result], key: str, keep: Keep | None) -> asyncio.Future[Result]:
        """Asking again joins the same work, even once the queue is full or drains."""
        if not (job := self._joinable.get(key)):
            job = self._joinable[key] = self._start(measure, keep)
            job.add_done_callback(partial(self._forget_in_time, key))
        return job

    def forget(self, key: str, job: asyncio.Future[Any]) -> None:
        """Asking again then starts new work."""
        if self._joinable.get(key) is job:
            del self._joinable[key]

    def abandon(self) -> None:
        """Or what still waits would start new workers in a closed environment."""
        self._abandoned = True

    def _start(self, measure: Callable[[], Result], keep: Keep | None) -> asyncio.Future[Result]:
        self.require_room()
        self._lengths[whose := client.get()] += 1
        job, started = asyncio.create_task(self._measure_and_keep(measure, keep)), time.monotonic()
        job.add_done_callback(lambda _: self._finish(job, whose, time.monotonic() - started))
        return job

    async def _measure_and_keep(self, measure: Callable[[], Result], keep: Keep | None) -> Result:
        """The next submission is scored while this one waits for the disk."""
        verdict = await self.run(measure)
        if keep and isinstance(verdict, Verdict):
            await keep(verdict)
        return verdict

    def _finish(self, job: asyncio.Future[Any], whose: str, seconds: float) -> None:
        self._lengths -= Counter([whose])
        if _succeeded(job) and isinstance(job.result(), Verdict):
            self._metrics.count(job.result(), seconds)

    def _forget_in_time(self, key: str, job: asyncio.Future[Any]) -> None:
        """A failure at once, so that asking again tries again."""
        job.get_loop().call_later(KEPT_S if _succeeded(job) else 0, self.forget, key, job)

    def _unless_abandoned(self, work: Callable[[], Result]) -> Result:
        if self._abandoned:
            raise SetupError(STOPPING)
        return work()


def _succeeded(job: asyncio.Future[Any]) -> bool:
    return not job.cancelled() and not job.exception()
