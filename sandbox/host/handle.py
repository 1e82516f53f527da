"""One device's worker on this machine. It is started when it is first needed, and again after it has died."""

import logging
import threading
from collections.abc import Callable

from agent_env.errors import SetupError
from agent_env.execution.pool import Attempt, Handle, Unavailable
from agent_env.execution.turns import Turns
from agent_env.jobs import Result
from agent_env.records import Machine
from agent_env.sandbox.host.connection import Connection

log = logging.getLogger("agent_env")


class WorkerHandle(Handle):
    def __init__(self, name: str, room: int, connect: Callable[[], Connection]) -> None:
        super().__init__(name, room)
        self.known_machine: Machine | None = None
        self._connect = connect
        self._connection: Connection | None = None
        self._starting, self._turns, self._closed = threading.Lock(), Turns(), False

    def machine(self) -> Machine:
        return self.known_machine or self._worker().machine()

    def run(self, attempt: Attempt[Result]) -> Result:
        with self._turns.take(attempt.alone):
            return self._worker().run(attempt.job)

    def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.close()

    def _worker(self) -> Connection:
        """A worker that has never started is for the user to mend. One that once did is waited for."""
        with self._starting:
            if self._closed:
                raise SetupError("the scorer was closed")
            try:
                if self._connection and self._connection.loss is not None:
                    if self.known_machine:
                        log.warning("Restarting a worker: %s", self._connection.loss)
                    self._connection = None
                self._connection = self._connection or self._connect()
                if self._closed:  # meanwhile, by a caller that didn't wait for its task to be prepared
                    self._connection.close()
                self.known_machine = self._connection.machine()
                return self._connection
            except SetupError as error:
                self._connection = None
                if not self.known_machine:
                    raise
                reason = f"The worker doesn't start again: {str(error).rstrip('.')}"
                raise Unavailable(reason, warning=reason) from error
