"""What both ways of starting a worker have in common."""

import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agent_env.records import Sandbox, ScoringOptions
from agent_env.sandbox.contract.caller import Cores, WorkerConfig
from agent_env.sandbox.host.cores import share_out
from agent_env.sandbox.host.gpus import Gpu
from agent_env.sandbox.host.topology import read_topology

BUILD_CACHE_MB = 1024
MAX_JOBS = 32
# Debian and systemd hand out none of these. Each worker takes a block, since the kernel counts processes by user.
FREE_UIDS = range(60600, 64900, 64)


@dataclass(frozen=True)
class Launched:
    socket: socket.socket
    stop: Callable[[], str]
    """Returns once nothing of the worker is left, with the last line that it printed."""


@dataclass(frozen=True)
class WorkerSpec:
    """What one worker is started for."""

    sandbox: Sandbox
    options: ScoringOptions
    gpu: Gpu | None
    jobs: int
    cores: Cores | None = None
    """By default, those of a worker that is its caller's only one."""


def jobs_for(workers: int, cores: int) -> int:
    """How many jobs each worker imports or builds at once."""
    return max(2, min(MAX_JOBS, cores // workers))


def worker_config(spec: WorkerSpec, cache: Path) -> WorkerConfig:
    gpu = spec.gpu
    return WorkerConfig(
        sandbox=spec.sandbox,
        options=spec.options,
        cache=cache,
        cache_mb=BUILD_CACHE_MB if spec.options.reuse != "none" else 0,
        gpu_uuid=gpu.uuid if gpu else None,
        gpu_minor=gpu.minor if gpu else None,
        gpu_driver=gpu.driver if gpu else None,
        cores=spec.cores or share_out(read_topology(), [gpu] if gpu else [])[0],
        jobs=spec.jobs,
        first_uid=secrets.choice(FREE_UIDS),
    )


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]
