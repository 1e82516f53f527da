"""The messages between the caller's process and a worker's supervisor."""

from pathlib import Path

from agent_env.records import Machine, Record, Sandbox, ScoringOptions


class WorkerConfig(Record):
    sandbox: Sandbox
    options: ScoringOptions
    cache: Path
    cache_mb: int
    prebuilt_headers: Path | None = None
    gpu_uuid: str | None
    gpu_ordinal: int = 0
    gpus_in_machine: int = 0
    gpu_minor: int | None = None
    gpu_driver: str | None = None
    jobs: int
    first_uid: int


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
