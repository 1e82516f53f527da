"""The scorer for this machine: one sandboxed worker for each GPU, started when it is first needed."""

import logging
import os
import weakref
from contextlib import closing
from functools import cache, partial
from typing import cast

from agent_env.errors import SetupError
from agent_env.jobs import Job, Result, ScoreJob
from agent_env.records import Limits, Machine, Method, Reuse, Sandbox, Task, Verdict
from agent_env.sandbox.host import image, local
from agent_env.sandbox.host.connection import Connection
from agent_env.sandbox.host.dispatch import Dispatcher
from agent_env.sandbox.host.gpus import Gpu, visible_gpus
from agent_env.sandbox.host.launch import Duty, jobs_for
from agent_env.sandbox.host.screening import screen
from agent_env.sandbox.host.station import Station
from agent_env.sandbox.host.verdict_cache import VerdictCache
from agent_env.tools.feedback import with_feedback

log = logging.getLogger("agent_env")

# Orders in a worker, for each that it can work on. Further callers wait here, with what they hold.
QUEUE_DEPTH = 2


def choose_sandbox() -> Sandbox:
    try:
        with closing(image.connect()) as client:
            log.info("Sandbox: docker, with the image %s.", image.require_image(client))
    except (SetupError, OSError) as reason:
        log.warning("Sandbox: local, since %s", reason)
        return "local"
    return "docker"


class SandboxScorer:
    def __init__(
        self, method: Method, sandbox: Sandbox | None, limits: Limits, reuse: Reuse, jobs: int | None = None
    ) -> None:
        """`jobs` is for each worker. By default they share all of this machine's cores."""
        self.method, self.sandbox, self.limits = method, sandbox or choose_sandbox(), limits
        gpus: list[Gpu | None] = [*(visible_gpus() if method.device != "cpu" else [])] or [None]
        self._jobs = jobs or jobs_for(len(gpus), len(os.sched_getaffinity(0)))
        duties = [Duty(self.sandbox, limits, gpu, self._jobs, keeps_builds=reuse != "none") for gpu in gpus]
        self._stations = stations = [Station(partial(_connect, duty), method) for duty in duties]
        self._dispatcher = Dispatcher(stations, QUEUE_DEPTH * self._jobs)
        context = cache(
            lambda: repr((sorted({repr(each.machine()) for each in stations}), method, limits, image.image_name()))
        )
        self._verdicts = VerdictCache(local.cache_folder(), context) if reuse == "all" else None
        # For a caller that drops its environment without closing it.
        weakref.finalize(self, _close, self._stations, os.getpid())

    @property
    def capacity(self) -> int:
        return self._jobs * len(self._stations)

    def machine(self) -> Machine:
        return self._stations[0].machine()

    def run(self, job: Job[Result]) -> Result:
        verdict = self.score(job.task, job.kernel_code) if isinstance(job, ScoreJob) else self.validate(job.task)
        return cast(Result, verdict)

    def score(self, task: Task, code: str) -> Verdict:
        if isinstance(screened := screen(task, code, self.method, self.limits), Verdict):
            return screened
        measure = partial(self._dispatch, task, screened)
        return with_feedback(self._verdicts.get(task, screened, measure) if self._verdicts else measure())

    def validate(self, task: Task) -> Verdict:
        return with_feedback(self._dispatch(task, None))

    def close(self) -> None:
        _close(self._stations, os.getpid())

    def _dispatch(self, task: Task, code: str | None) -> Verdict:
        with self._dispatcher.turn(task.sha256) as station:
            return station.score(task, code)


def _connect(duty: Duty) -> Connection:
    if duty.sandbox != "docker":
        return Connection(local.launch(duty), duty.gpu)
    image.connect().close()  # says so in one line if the SDK, which the next import needs, is missing
    from agent_env.sandbox.host import container

    return Connection(container.launch(duty), duty.gpu)


def _close(stations: list[Station], owner: int) -> None:
    # A forked child shares the sockets, and its exit must not end its parent's workers.
    if os.getpid() == owner:
        for station in stations:
            station.close()
