"""The episodes that a server holds: bounded in number, and dropped when idle."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Any

from agent_env.episode import Episode, Step
from agent_env.runs.played import Message, Origin, call_messages
from agent_env.runs.records import UNDER_WAY
from agent_env.serving.metrics import Metrics
from agent_env.serving.options import Bounds
from agent_env.serving.problems import come_back_later
from agent_env.serving.recording import Recording
from agent_env.serving.work import WorkQueue
from agent_env.tools.registry import ToolRegistry

MOST_KEPT_CALLS = 256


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
        recording: Recording,
        origin: Origin,
    ) -> None:
        self._recording, self._origin = recording, origin
        self._calls: list[Message] = []
        self._is_kept_whole = False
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
                return await self._keep_call(
                    name, arguments, await asyncio.to_thread(self.episode.call, name, arguments)
                )
        with self._queue.place():
            async with self._busy():
                return await self._run_job(name, arguments)

    async def end(self, stop: str) -> None:
        """After the calls under way, whose client may have stopped waiting: they count towards the reward."""
        async with self._busy():
            self.ended = True
            await self.keep(stop)

    async def keep(self, stop: str) -> None:
        """`stop` is why it will have ended, if nothing more is heard of its client."""
        if self._is_kept_whole:
            return
        self._is_kept_whole = self.episode.done or stop != UNDER_WAY
        await self._recording.keep_episode(self.episode, self._calls, self._origin, stop, self.failure)

    async def _keep_call(self, name: str, arguments: object, step: Step) -> Step:
        # Calls that spend nothing are free, so a client could make the record grow without end.
        has_room = len(self._calls) < 2 * MOST_KEPT_CALLS or step.verdict or step.cost
        if self._recording.is_on and has_room and not self._is_kept_whole:
            self._calls += call_messages(name, arguments, step.observation)
            await self.keep(UNDER_WAY)
        return step

    async def _run_job(self, name: str, arguments: Mapping[str, Any] | str | None) -> Step:
        if self.ended:
            over = "Error: the episode is over, so this was not scored. Stop here."
            return Step(observation=over, done=True, is_error=True)
        started = time.monotonic()
        try:
            step = await self._queue.run(partial(self.episode.call, name, arguments))
        except Exception as error:
            self.failure = f"The scorer failed: {error}"
            await self.keep(UNDER_WAY)
            raise
        if step.verdict:
            self._metrics.count(step.verdict, time.monotonic() - started)
        return await self._keep_call(name, arguments, step)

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
    def __init__(
        self, bounds: Bounds, tools: ToolRegistry, queue: WorkQueue, metrics: Metrics, recording: Recording
    ) -> None:
        self._bounds, self._tools, self._queue, self._metrics = bounds, tools, queue, metrics
        self._recording = recording
        # The event loop holds its tasks only weakly.
        self._expiring: set[asyncio.Task[None]] = set()
        self._open: dict[str, Session] = {}
        metrics.episodes.set_function(lambda: len(self._open))

    def get(self, key: str) -> Session | None:
        return self._open.get(key)

    def open(self, key: str, episode: Episode, origin: Origin) -> Session:
        self._queue.require_open()
        if len(self._open) >= self._bounds.max_episodes:
            raise come_back_later(HTTPStatus.TOO_MANY_REQUESTS, "The server holds as many episodes as it may.")
        expire = partial(self._expire, key)
        self._open[key] = Session(
            episode, self._tools, self._queue, self._metrics, self._bounds.idle_timeout, expire, self._recording, origin
        )
        return self._open[key]

    async def end(self, key: str, stop: str = "model_stopped") -> Session | None:
        if session := self._open.get(key):
            await session.end(stop)
            self._open.pop(key, None)
        return session

    def _expire(self, key: str) -> None:
        if session := self._open.pop(key, None):
            self._expiring.add(keeping := asyncio.create_task(session.keep("expired")))
            keeping.add_done_callback(self._expiring.discard)
        self._metrics.expired.inc()
