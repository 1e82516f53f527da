"""The supervisor's side of the two zygotes. The second is started when a reference is first compiled."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from agent_env.sandbox.contract.channel import Channel, ChannelError
from agent_env.sandbox.contract.slots import Slot
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.zygote import InductorImported, Spawned, SpawnZygote


@dataclass
class ZygoteHandle:
    channel: Channel
    pid: int = 0
    """Only known of the second."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def asking(self) -> Iterator[Channel]:
        try:
            with self.lock:
                yield self.channel
        except ChannelError as error:
            raise WorkerBroken("the zygote is gone") from error


class Zygotes:
    def __init__(self, first: Channel, after_import: Callable[[], None]) -> None:
        self._first, self._after_import = ZygoteHandle(first), after_import
        self._second: ZygoteHandle | None = None
        self._starting = threading.Lock()
        self.importing: list[ZygoteHandle] = []
        """The second while it imports, which must pause for rounds as a build does."""

    def of(self, slot: Slot) -> ZygoteHandle:
        if slot.kind != "compiling_runner":
            return self._first
        with self._starting:
            self._second = self._second or self._start_second()
            return self._second

    def _start_second(self) -> ZygoteHandle:
        ours, theirs = socket.socketpair()
        with theirs, self._first.asking() as zygote:
            zygote.send(SpawnZygote(), [theirs.fileno()])
            second = ZygoteHandle(Channel(ours), zygote.receive(Spawned).pid)
        self.importing = [second]
        try:
            with second.asking() as zygote:
                return second if zygote.receive(InductorImported).can_fork else self._first
        finally:
            self.importing = []
            self._after_import()
