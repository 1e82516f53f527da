"""The messages between the caller's process and a worker's supervisor."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from agent_env.records import Failure, Machine, Record, Sandbox, ScoringOptions


class Cores(Record):
    building: tuple[int, ...]
    """For compilers and all else that is not on the clock."""
    cpu_target: tuple[int, ...]
    # On a GPU, judge and runner both spin during a round, and must not slow each other.
    gpu_judge: tuple[int, ...]
    gpu_runner: tuple[int, ...]


class WorkerConfig(Record):
    sandbox: Sandbox
    options: ScoringOptions
    cache: Path
    cache_mb: int
    prebuilt_headers: Path | None = None
    gpu_uuid: str | None
    gpu_minor: int | None = None
    gpu_driver: str | None = None
    cores: Cores
    jobs: int
    first_uid: int
    tensor_files_fd: int | None = None
    """The supervisor's end of the socket for tasks' safetensors files. The worker fills it in."""


class TensorFileSocket(Record):
    """The caller's first message. Carries the descriptor of the socket on which it answers a `TensorFileRequest`."""


class TensorFileRequest(Record):
    name: str
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class TensorFileResponse(Record):
    """Unless it has a failure, it carries the file's descriptor."""

    failure: Failure | None = None


class Hello(Record):
    """Carries the descriptors of the lock files of the CPU and, if there is one, of the GPU."""


class Ready(Record):
    machine: Machine


class Notice(Record):
    text: str


class JobRequest(Record):
    number: int
    kind: str
    job: str
    """As JSON."""


class JobResponse(Record):
    number: int
    result: str
    """As JSON."""


class ProfileRequest(Record):
    """A worker asks its caller for an entry of the profile store, or offers one."""

    number: int
    key: str
    offer: bytes | None = None


class ProfileResponse(Record):
    number: int
    entry: bytes | None
    """The one that stands."""
