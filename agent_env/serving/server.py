"""Runs the app, and drains it."""

import asyncio
import logging
import socket
import time
from types import FrameType

import uvicorn

from agent_env.serving.app import make_app
from agent_env.serving.listening import url_of
from agent_env.serving.service import Service

log = logging.getLogger("agent_env")

# Above the time for which clients keep an idle connection, or they would send into one that is being closed.
KEEP_ALIVE_S = 75
LAST_ANSWERS_S = 10


class Server(uvicorn.Server):
    """uvicorn stops listening at a signal. This listens on until it has drained, so that verdicts can be collected."""

    def __init__(self, service: Service, token: str | None) -> None:
        config = uvicorn.Config(
            make_app(service, token),
            lifespan="off",
            ws="none",
            log_level="warning",
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=LAST_ANSWERS_S,
        )
        super().__init__(config)
        self._service = service
        self._deadline: float | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        info = self._service.info
        device = info.machine.cpu if info.terms.device == "cpu" else info.machine.gpu and info.machine.gpu.name
        hardware = device or "no GPU: CUDA is only compiled"
        for listener in sockets or ():
            log.info("Serving at %s, on %s. The routes are shown at /docs.", url_of(listener), hardware)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the wait."""
        self._deadline = time.monotonic() + (self._service.bounds.drain_timeout if self._deadline is None else 0)

    async def on_tick(self, counter: int) -> bool:
        if self._deadline is None:
            self._service.follow_capacity()
            return await super().on_tick(counter)
        queue = self._service.queue
        if not queue.draining:
            queue.draining = True
            if queue.length:
                log.info("Stopping. Submissions left to score: %d. A second signal stops at once.", queue.length)
        if queue.length and time.monotonic() < self._deadline:
            return await super().on_tick(counter)
        if queue.length:
            log.warning("Stopping now. Submissions left unscored: %d.", queue.length)
            queue.abandon()
            await asyncio.to_thread(self._service.env.close)
        return True
