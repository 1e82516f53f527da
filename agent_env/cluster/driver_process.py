"""The caller's end of one Ray driver, from its start to its end."""

import itertools
import logging
import os
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from typing import Any

from agent_env.cluster.handle import ActorSpec
from agent_env.cluster.link import JOINED, DriverCapacity, DriverRequest, DriverResponse, DriverWarning, Link
from agent_env.execution.pool import WorkerLost
from agent_env.jobs import Job
from agent_env.records import ScoringOptions
from agent_env.sandbox.host.launch import last_line

log = logging.getLogger("agent_env")

STOP_S = 10


class DriverProcess:
    """Safe to call from many threads."""

    def __init__(self, address: str, options: ScoringOptions, spec: ActorSpec) -> None:
        self.capacity, self.joined = 1, Future[None]()
        self._lock, self._numbers = threading.Lock(), itertools.count(JOINED + 1)
        self._waiting: dict[int, Future[Any]] = {JOINED: self.joined}
        self.why_ended: str | None = None
        ours, theirs = socket.socketpair()
        self._link, self._output = Link(ours), tempfile.TemporaryFile()  # noqa: SIM115 (closed by `_listen`)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "agent_env.cluster.driver", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                stdin=subprocess.DEVNULL,
                # Ray prints of a lost node on standard output, where the caller may be writing JSON.
                stdout=self._output,
                stderr=self._output,
                start_new_session=True,  # Ctrl-C is the caller's to handle. The driver ends when its socket closes.
            )
        self._link.send((address, options, spec))
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def ask(self, job: Job[Any] | None) -> Any:
        """The job's result, or without one the machine. Raises `WorkerLost` if the driver ends first."""
        with self._lock:
            if self.why_ended:
                raise WorkerLost(self.why_ended)
            self._waiting[number := next(self._numbers)] = response = Future[Any]()
        self._link.send(DriverRequest(number, job))
        return response.result()

    def hang_up(self) -> None:
        self._link.hang_up()

    def stop(self) -> None:
        self.hang_up()
        self._listener.join()

    def _listen(self) -> None:
        try:
            for message in self._link.messages():
                match message:
                    case DriverCapacity(jobs):
                        self.capacity = jobs
                    case DriverWarning(text):
                        log.warning("%s", text)
                    case DriverResponse(number, result, None):
                        self._waiting.pop(number).set_result(result)
                    case DriverResponse(number, _, error):
                        self._waiting.pop(number).set_exception(error)
        finally:
            why = self._reap()
            with self._lock:
                self.why_ended = why
                for response in self._waiting.values():
                    response.set_exception(WorkerLost(why))

    def _reap(self) -> str:
        try:
            self._process.wait(STOP_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
        with self._output:
            self._output.seek(0)
            last_words = last_line(self._output.read())
        return f"its driver ended with code {self._process.wait()}" + f": {last_words}" * bool(last_words)
