"""What a transport provides: handles on workers, and the two ways in which a try can give no result."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic

from agent_env.errors import SetupError
from agent_env.execution.routing import choose
from agent_env.jobs import Job, Result
from agent_env.records import Machine, ScoringOptions

# For each job that a worker can build, another can wait for its device, and so hold up no build.
JOBS_A_SEAT = 2
# Jobs in a worker, for each that keeps it busy. Further callers wait in the pool, with what they hold.
QUEUE_DEPTH = 2


@dataclass(frozen=True)
class Attempt(Generic[Result]):
    job: Job[Result]
    id: str
    """The same while one try is repeated, so that a server can join it to work that it has begun."""
    alone: bool
    """Whether the worker must run nothing beside it, so that it isn't blamed for what another job does."""


class WorkerLost(Exception):
    """The worker died with the job in hand, so the job may be to blame."""


@dataclass(eq=False)
class Unavailable(Exception):
    """The worker can't take the job just now, which is not the job's fault."""

    reason: str
    """A sentence without its full stop. It ends up in prompts and datasets, so it names no host."""
    retry_after_s: float = 0.0
    had_progress: bool = False
    """Whether the worker had been at work on the job."""
    warning: str | None = None
    """For the log, if the user should hear of the wait."""

    def __str__(self) -> str:
        return self.reason


class Handle(ABC):
    """The caller's end of one worker: a process of this machine, a server, or a Ray actor."""

    def __init__(self, name: str, room: int) -> None:
        self.name, self.room, self.load = name, room, 0

    @abstractmethod
    def run(self, attempt: Attempt[Result]) -> Result:
        """One try. Raises `WorkerLost` or `Unavailable`, or a `Failure` that no other try would mend."""


class Pool(ABC):
    """Safe to call from many threads."""

    def __init__(self, options: ScoringOptions, patience_s: float) -> None:
        self.options = options
        self.patience_s = patience_s
        """For how long a job waits while no worker is available."""
        self.closed = threading.Event()
        self._changed = threading.Condition()
        self._avoiding = 0
        """How many waiters would pass over a worker that has room."""

    @property
    @abstractmethod
    def capacity(self) -> int:
        """How many jobs at once keep it busy."""

    @property
    def known_machine(self) -> Machine | None:
        """For the result of a job that no worker finished. It starts nothing."""
        return None

    @abstractmethod
    def machine(self) -> Machine: ...

    @abstractmethod
    def ready(self) -> Sequence[Handle]: ...

    @abstractmethod
    def close(self) -> None: ...

    def screen(self, job: Job[Any]) -> None:  # noqa: B027 (most transports carry any job)
        """Raises a `Failure` if this transport can't carry the job."""

    def require_open(self) -> None:
        if self.closed.is_set():
            raise SetupError("the scorer was closed")

    def has_other_than(self, handles: Collection[Handle]) -> bool:
        with self._changed:
            return any(handle not in handles for handle in self.ready())

    @contextmanager
    def turn(self, task_sha256: str, avoided: Collection[Handle] = ()) -> Iterator[Handle]:
        """Waits for room. It is with one of `avoided` only if no other is ready."""
        with self._changed:
            self.require_open()
            while not (handle := choose([h for h in self.ready() if h not in avoided] or self.ready(), task_sha256)):
                self._avoiding += bool(avoided)
                try:
                    self._wait()
                finally:
                    self._avoiding -= bool(avoided)
            handle.load += 1
        try:
            yield handle
        finally:
            with self._changed:
                handle.load -= 1
                self._changed.notify(1 + self._avoiding)

    def _wait(self) -> None:
        self.require_open()
        self._changed.wait()
        self.require_open()

    def _stop_waiting(self) -> None:
        self.closed.set()
        with self._changed:
            self._changed.notify_all()
