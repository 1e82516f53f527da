"""Framed messages over a Unix socket, safe to read from a peer that lies, stalls or floods."""

import math
import select
import socket
import struct
import time
from collections.abc import Callable, Sequence
from typing import TypeVar, overload

from pydantic import ValidationError

from agent_env.records import Record

A = TypeVar("A", bound=Record)
B = TypeVar("B", bound=Record)
C = TypeVar("C", bound=Record)

HEADER = struct.Struct("<I")
MAX_FRAME_BYTES = 256 << 20
# A runner's messages are small, and whatever it sends is held in a trusted process's memory.
MAX_UNTRUSTED_FRAME_BYTES = 8 << 20
WAIT_STEP_S = 0.5


class ChannelError(Exception):
    pass


class PeerGone(ChannelError):
    pass


class PeerLate(ChannelError):
    pass


class PeerGarbled(ChannelError):
    pass


class Channel:
    """`deadline` is a reading of `time.monotonic`. One thread may send while another receives."""

    def __init__(self, sock: socket.socket, max_frame_bytes: int = MAX_FRAME_BYTES) -> None:
        self.socket = sock
        self.max_frame_bytes = max_frame_bytes
        self.deadline = math.inf
        self.grace_s = 0.0
        """Added to every deadline, while the peer is paused."""
        self.spin = False
        self.while_waiting: Callable[[float], None] | None = None
        """Is called at each step of a long wait, with its seconds so far."""
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(sock, select.POLLIN)
        self._writable.register(sock, select.POLLOUT)

    def send(self, message: Record, fds: Sequence[int] = ()) -> None:
        self.send_bytes(f"{type(message).__name__} {message.model_dump_json()}".encode())
        if fds:
            try:
                socket.send_fds(self.socket, [b"\0"], fds)
            except OSError as error:
                raise PeerGone from error

    @overload
    def receive(self, kind: type[A], /) -> A: ...
    @overload
    def receive(self, first: type[A], second: type[B], /) -> A | B: ...
    @overload
    def receive(self, first: type[A], second: type[B], third: type[C], /) -> A | B | C: ...
    @overload
    def receive(self, *kinds: type[Record]) -> Record: ...
    def receive(self, *kinds: type[Record]) -> Record:
        name, _, body = self.receive_bytes().partition(b" ")
        for kind in kinds:
            if name == kind.__name__.encode():
                try:
                    return kind.model_validate_json(body)
                except ValidationError as error:
                    raise PeerGarbled from error
        raise PeerGarbled

    def receive_fds(self, count: int) -> list[int]:
        """Follows `receive` where the sender attached descriptors."""
        self._wait(self._readable)
        fds = socket.recv_fds(self.socket, 1, count)[1]
        if not fds:
            raise PeerGone
        return fds

    def send_bytes(self, payload: bytes) -> None:
        rest = memoryview(HEADER.pack(len(payload)) + payload)
        while rest:
            try:
                rest = rest[self.socket.send(rest, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                self._wait(self._writable)
            except OSError as error:
                raise PeerGone from error

    def receive_bytes(self) -> bytes:
        (size,) = HEADER.unpack(self._read(HEADER.size))
        if size > self.max_frame_bytes:
            raise PeerGarbled
        return self._read(size)

    def close(self) -> None:
        self.socket.close()

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            self._wait(self._readable)
            try:
                part = self.socket.recv(min(size - len(data), 1 << 20))
            except OSError as error:
                raise PeerGone from error
            if not part:
                raise PeerGone
            data += part
        return bytes(data)

    def _wait(self, poller: "select.poll") -> None:
        began = stepped = time.monotonic()
        while True:
            if (left_s := self.deadline + self.grace_s - time.monotonic()) < 0:
                raise PeerLate
            step_s = WAIT_STEP_S if self.while_waiting else 3600
            # Waking from sleep takes tens of microseconds and varies, which a round on the GPU can't afford.
            if poller.poll(0 if self.spin else min(left_s, step_s) * 1000):
                return
            if self.while_waiting and (now := time.monotonic()) - stepped >= WAIT_STEP_S:
                stepped = now
                self.while_waiting(now - began)
