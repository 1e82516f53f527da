"""The messages between a caller and its Ray driver, over a socket that only those two hold."""

import pickle
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from agent_env.jobs import Job


class DriverRequest(NamedTuple):
    number: int
    job: Job[Any] | None
    """None asks for the machine."""


class DriverResponse(NamedTuple):
    number: int
    result: Any = None
    error: Exception | None = None


class DriverCapacity(NamedTuple):
    jobs: int


class DriverWarning(NamedTuple):
    text: str


JOINED = 0
"""The number of the response that says whether the driver has joined the cluster."""


class Link:
    def __init__(self, end: socket.socket) -> None:
        self._socket, self._sending = end, threading.Lock()

    def send(self, message: object) -> None:
        """Says nothing if the other end is gone, which `messages` shows."""
        data = pickle.dumps(message)
        with self._sending, suppress(OSError):
            self._socket.sendall(data)

    def messages(self) -> Iterator[Any]:
        """Until either end hangs up."""
        with self._socket, self._socket.makefile("rb") as stream, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                yield pickle.load(stream)

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
