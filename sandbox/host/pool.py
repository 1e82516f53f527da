"""This machine's workers: one for each GPU, in a sandbox."""

import logging
import os
import weakref
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache, partial
from itertools import zip_longest
from typing import Any

from agent_env.errors import SetupError
from agent_env.execution.executor import Executor
from agent_env.execution.pool import JOBS_A_SEAT, QUEUE_DEPTH, Handle, Pool
from agent_env.execution.verdict_cache import VerdictCache
from agent_env.jobs import Job
from agent_env.records import Machine, Sandbox, ScoringOptions
from agent_env.sandbox.host import image, local
from agent_env.sandbox.host.connection import Connection
from agent_env.sandbox.host.cores import share_out
from agent_env.sandbox.host.gpus import Gpu, chosen_gpus, usable
from agent_env.sandbox.host.handle import WorkerHandle
from agent_env.sandbox.host.launch import WorkerSpec, jobs_for
from agent_env.sandbox.host.profile_store import ProfileStore, machine_store
from agent_env.sandbox.host.tensor_files import TensorFiles
from agent_env.sandbox.host.topology import read_topology

log = logging.getLogger("agent_env")

# Long enough for a Docker engine to restart.
RESTART_PATIENCE_S = 30.0


def local_executor(options: ScoringOptions, jobs: int | None = None, profiles: ProfileStore | None = None) -> Executor:
    """`jobs` is for each worker. By default they share all of this machine's cores."""
    pool = LocalPool(options, jobs, profiles or machine_store(options.reuse))
    if options.reuse != "all":
        return Executor(pool)
    return Executor(pool, VerdictCache(local.cache_folder(), cache(pool.describe)))


def choose_sandbox() -> Sandbox:
    try:
        with closing(image.connect()) as client:
            log.info("Sandbox: docker, with the image %s.", image.require_image(client))
    except (SetupError, OSError) as reason:
        log.warning("Sandbox: local, since %s", reason)
        return "local"
    return "docker"


class LocalPool(Pool):
    def __init__(self, options: ScoringOptions, jobs: int | None, profiles: ProfileStore) -> None:
        super().__init__(options, RESTART_PATIENCE_S)
        sandbox = options.sandbox or choose_sandbox()
        gpus, topology = _gpus_to_score_on() if options.device != "cpu" else [], read_topology()
        shares = share_out(topology, gpus)
        self._jobs = jobs or jobs_for(len(shares), topology.core_count)
        self._files = TensorFiles(sandbox, options.limits)
        self._handles = [
            WorkerHandle(
                gpu.uuid if gpu else "cpu",
                QUEUE_DEPTH * JOBS_A_SEAT * self._jobs,
                partial(_connect, WorkerSpec(sandbox, options, gpu, self._jobs, cores), profiles),
            )
            for gpu, cores in zip_longest(gpus, shares)
        ]
        # For a caller that drops its environment without closing it.
        weakref.finalize(self, _close, self._handles, os.getpid())

    @property
    def capacity(self) -> int:
        return JOBS_A_SEAT * self._jobs * len(self._handles)

    @property
    def known_machine(self) -> Machine | None:
        return next(filter(None, (handle.known_machine for handle in self._handles)), None)

    def machine(self) -> Machine:
        return self._handles[0].machine()

    def ready(self) -> Sequence[Handle]:
        return self._handles

    def screen(self, job: Job[Any]) -> None:
        self._files.require_for(job.task.source)

    def describe(self) -> str:
        """All that shapes a verdict, beside its task and its code. Starts every worker."""
        machines = sorted({repr(handle.machine()) for handle in self._handles})
        # A machine names the sandbox that was really used, whether or not the user chose it.
        return repr((machines, self.options.model_dump(exclude={"sandbox"}), image.image_name()))

    def close(self) -> None:
        self._stop_waiting()
        _close(self._handles, os.getpid())


def _gpus_to_score_on() -> list[Gpu]:
    gpus = usable(chosen := chosen_gpus())
    for fault in filter(None, (gpu.fault for gpu in chosen)):
        log.warning("One GPU is left out. %s", fault)
    return gpus


def _connect(spec: WorkerSpec, profiles: ProfileStore) -> Connection:
    files = TensorFiles(spec.sandbox, spec.options.limits)
    if spec.sandbox != "docker":
        return Connection(local.launch(spec), spec.gpu, profiles, files)
    # Says so in one line if the SDK, which the next import needs, is missing. The launch reports an engine's error.
    with closing(image.connect()) as client, suppress(OSError):
        if spec.gpu:
            image.require_cuda_for(client, [spec.gpu])
    from agent_env.sandbox.host import container

    return Connection(container.launch(spec), spec.gpu, profiles, files)


def _close(handles: list[WorkerHandle], owner: int) -> None:
    # A forked child shares the sockets, and its exit must not end its parent's workers.
    if os.getpid() == owner:
        for handle in handles:
            handle.close()
