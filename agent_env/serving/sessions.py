"""The episodes that a server holds: bounded in number, and dropped when idle."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Any

from agent_env.episode import Episode, Step
from agent_env.serving.metrics import Metrics
from agent_env.serving.options import Bounds
from agent_env.serving.problems import come_back_later
from agent_env.serving.work import WorkQueue
from agent_env.tools.registry import ToolRegistry


class Session:
    """An episode that is played over HTTP. `failure` says why one of its jobs got no result at all."""

    def __init__(
        self,
        episode: Episode,
        tools: ToolRegistry,
        queue: WorkQueue,
        metrics: Metrics,
        idle_s: float,
        expire: Callable[[], None],
    ) -> None:
        self.episode, self.ended = episode, False
        self.failure: str | None = None
        self._tools, self._queue, self._metrics, self._turn = tools, queue, metrics, asyncio.Lock()
        self._start_timer = partial(asyncio.get_running_loop().call_later, idle_s, expire)
        self._timer = self._start_timer()

    @property
    def reward(self) -> float | None:
        return None if self.failure else self.episode.reward

    def needs_worker(self, name: str) -> bool:
        """Whether a call of this tool takes a place in the queue."""
        tool = self._tools.find(name)
        return tool is not None and tool.has_job()

    async def call(self, name: str, arguments: Mapping[str, Any] | str | None) -> Step:
        if not self.needs_worker(name):
            async with self._busy():
                return await asyncio.to_thread(self.episode.call, name, arguments)
        with self._queue.place():
            async with self._busy():
                return await self._run_job(name, arguments)

    async def end(self) -> None:
        """After the calls under way, whose client may have stopped waiting: they count towards the reward."""
        async with self._busy():
            self.ended = True

    async def _run_job(self, name: str, arguments: Mapping[str, Any] | str | None) -> Step:
        if self.ended:
            over = "Error: the episode is over, so this was not scored. Stop here."
            return Step(observation=over, done=True, is_error=True)
        started = time.monotonic()
        try:
            step = await self._queue.run(partial(self.episode.call, name, arguments))
        except Exception as error:
            self.failure = f"The scorer failed: {error}"
            raise
        if step.verdict:
            self._metrics.count(step.verdict, time.monotonic() - started)
        return step

    @asynccontextmanager
    async def _busy(self) -> AsyncIterator[None]:
        """Calls take turns in the order that they came, and an episode is not idle while one runs."""
        async with self._turn:
            self._timer.cancel()
            try:
                yield
            finally:
                if not self.ended:
                    self._timer = self._start_timer()


class Sessions:
    def __init__(self, bounds: Bounds, tools: ToolRegistry, queue: WorkQueue, metrics: Metrics) -> None:
        self._bounds, self._tools, self._queue, self._metrics = bounds, tools, queue, metrics
        self._open: dict[str, Session] = {}
        metrics.episodes.set_function(lambda: len(self._open))

    def get(self, key: str) -> Session | None:
        return self._open.get(key)

    def open(self, key: str, episode: Episode) -> Session:
        self._queue.require_open()
        if len(self._open) >= self._bounds.max_episodes:
            raise come_back_later(HTTPStatus.TOO_MANY_REQUESTS, "The server holds as many episodes as it may.")
        expire = partial(self._expire, key)
        self._open[key] = Session(episode, self._tools, self._queue, self._metrics, self._bounds.idle_timeout, expire)
        return self._open[key]

    async def end(self, key: str) -> Session | None:
        if session := self._open.get(key):
            await session.end()
            self._open.pop(key, None)
        return session

    def _expire(self, key: str) -> None:
        self._open.pop(key, None)
        self._metrics.expired.inc()
