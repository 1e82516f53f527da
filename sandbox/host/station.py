"""One device's worker, kept alive. When it dies, finds out whose fault that was."""

import logging
import threading
import time
from collections.abc import Callable

from agent_env.errors import SetupError
from agent_env.records import Device, Machine, Method, Status, Task, Verdict
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.sandbox.contract.tf32 import uses_tf32
from agent_env.sandbox.host.blame import TRIES_ALONE, blame
from agent_env.sandbox.host.connection import Connection, WorkerLost
from agent_env.sandbox.host.turns import Turns

log = logging.getLogger("agent_env")

# Long enough for a Docker engine to restart.
RESTART_PATIENCE_S, RESTART_PAUSE_S = 30.0, 1.0


class Station:
    def __init__(self, connect: Callable[[], Connection], method: Method) -> None:
        self._connect, self._method = connect, method
        self._connection: Connection | None = None
        self._machine: Machine | None = None
        self._starting = threading.Lock()
        self._turns = Turns()
        self._closed = threading.Event()

    def machine(self) -> Machine:
        return self._machine or self._worker().machine()

    def score(self, task: Task, code: str | None) -> Verdict:
        try:
            with self._turns.together():
                return self._worker().ask(task, code, self._method)
        except WorkerLost as loss:
            self._require_open()
            log.warning("Restarting a worker: %s", loss)
        # Alone, so that it isn't blamed for what another submission does to the worker.
        with self._turns.alone():
            return self._retry(task, code)

    def close(self) -> None:
        self._closed.set()
        if self._connection:
            self._connection.close()

    def _retry(self, task: Task, code: str | None) -> Verdict:
        for _ in range(TRIES_ALONE):
            if isinstance(result := self._try(task, code), Verdict):
                return result
        control = self._try(control_task(), control_code(self._target()), Method(device=self._method.device))
        fault = blame(control, lambda: code is not None and isinstance(self._try(task, None), Verdict))
        return self._verdict(task, *fault)

    def _try(self, task: Task, code: str | None, method: Method | None = None) -> Verdict | WorkerLost:
        try:
            return self._worker().ask(task, code, method or self._method)
        except WorkerLost as loss:
            self._require_open()
            return loss

    def _target(self) -> Device:
        return self._method.device or ("cuda" if self._machine and self._machine.gpu else "cpu")

    def _verdict(self, task: Task, status: Status, cause: str) -> Verdict:
        return Verdict(
            status=status,
            cause=cause,
            task_id=task.id,
            task_sha256=task.sha256,
            device=self._target(),
            tf32=uses_tf32(task.source, self._method.tf32),
            machine=self._machine,
        )

    def _worker(self) -> Connection:
        """A worker that has never started is for the user to mend. One that once did is waited for."""
        deadline = time.monotonic() + RESTART_PATIENCE_S
        with self._starting:
            while True:
                self._require_open()
                try:
                    if not self._connection or self._connection.loss is not None:
                        self._connection = self._connect()
                    self._machine = self._connection.machine()
                    return self._connection
                except SetupError as error:
                    if not self._machine:
                        raise
                    if time.monotonic() > deadline:
                        raise WorkerLost(str(error)) from error
                    self._closed.wait(RESTART_PAUSE_S)

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise SetupError("the scorer was closed")
