"""The scorer for this machine: one sandboxed worker for each GPU, started when it is first needed."""

import logging
import os
import threading
import weakref
from collections import Counter
from contextlib import closing
from functools import partial

from agent_env.errors import SetupError
from agent_env.records import Device, Limits, Machine, Sandbox, Status, Task, Verdict
from agent_env.sandbox.host import image, local
from agent_env.sandbox.host.connection import Connection
from agent_env.sandbox.host.gpus import Gpu, visible_gpus
from agent_env.sandbox.host.launch import jobs_for
from agent_env.sandbox.host.station import Station
from agent_env.tools.feedback import with_feedback

log = logging.getLogger("agent_env")


def choose_sandbox() -> Sandbox:
    try:
        with closing(image.connect()) as client:
            log.info("Sandbox: docker, with the image %s.", image.require_image(client))
    except (SetupError, OSError) as reason:
        log.warning("Sandbox: local, since %s", reason)
        return "local"
    return "docker"


class SandboxScorer:
    def __init__(self, device: Device | None, sandbox: Sandbox | None, limits: Limits) -> None:
        self.device, self.sandbox, self.limits = device, sandbox or choose_sandbox(), limits
        gpus: list[Gpu | None] = [*(visible_gpus() if device != "cpu" else [])] or [None]
        self._jobs = jobs_for(len(gpus))
        self._stations = [Station(partial(_connect, self.sandbox, limits, gpu, self._jobs), device) for gpu in gpus]
        self._load, self._lock = Counter[Station](), threading.Lock()
        # For a caller that drops its environment without closing it.
        weakref.finalize(self, _close, self._stations, os.getpid())

    @property
    def capacity(self) -> int:
        return self._jobs * len(self._stations)

    def machine(self) -> Machine:
        return self._stations[0].machine()

    def score(self, task: Task, code: str) -> Verdict:
        code = code.removeprefix("\N{BYTE ORDER MARK}")
        try:
            too_large = len(code.encode()) > self.limits.code_kb << 10
        except UnicodeEncodeError as error:
            line = code.count("\n", 0, error.start) + 1
            return self._refuse(task, "compile_error", f"line {line}: a character is not valid Unicode.")
        if too_large:
            return self._refuse(task, "rejected", f"The file is larger than {self.limits.code_kb} KB.")
        return self._dispatch(task, code)

    def validate(self, task: Task) -> Verdict:
        return self._dispatch(task, None)

    def close(self) -> None:
        _close(self._stations, os.getpid())

    def _refuse(self, task: Task, status: Status, cause: str) -> Verdict:
        device = self.device or "cuda"
        return with_feedback(
            Verdict(status=status, phase="import", cause=cause, task_id=task.id, task_sha256=task.sha256, device=device)
        )

    def _dispatch(self, task: Task, code: str | None) -> Verdict:
        with self._lock:
            station = min(self._stations, key=self._load.__getitem__)
            self._load[station] += 1
        try:
            return with_feedback(station.score(task, code))
        finally:
            with self._lock:
                self._load[station] -= 1


def _connect(sandbox: Sandbox, limits: Limits, gpu: Gpu | None, jobs: int) -> Connection:
    if sandbox != "docker":
        return Connection(local.launch(sandbox, limits, gpu, jobs), gpu)
    image.connect().close()  # says so in one line if the SDK, which the next import needs, is missing
    from agent_env.sandbox.host import container

    return Connection(container.launch(limits, gpu, jobs), gpu)


def _close(stations: list[Station], owner: int) -> None:
    # A forked child shares the sockets, and its exit must not end its parent's workers.
    if os.getpid() == owner:
        for station in stations:
            station.close()
