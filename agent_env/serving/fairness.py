"""Shares a server's threads out between its clients, so that one with a long queue doesn't hold up the others."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar

from starlette.types import ASGIApp, Receive, Scope, Send

client = ContextVar("client", default="")
"""The address from which the present request came. Work that the request starts inherits it."""


class NoteClient:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client.set((scope.get("client") or [""])[0])
        await self._app(scope, receive, send)


class FairLimiter:
    """A free place goes to the client that holds the fewest, and among its waiters to the oldest."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._held = Counter[str]()
        self._waiting: list[tuple[str, asyncio.Event]] = []

    def resize(self, capacity: int) -> None:
        self.capacity = capacity
        self._grant()

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        self._waiting.append(waiter := (client.get(), granted := asyncio.Event()))
        self._grant()
        try:
            await granted.wait()
            yield
        finally:
            if granted.is_set():
                self._held -= Counter([waiter[0]])
            else:
                self._waiting.remove(waiter)
            self._grant()

    def _grant(self) -> None:
        while self._waiting and self._held.total() < self.capacity:
            self._waiting.remove(waiter := min(self._waiting, key=lambda each: self._held[each[0]]))
            self._held[waiter[0]] += 1
            waiter[1].set()
