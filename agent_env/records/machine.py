"""The hardware and software that a worker scores on."""

from pydantic import Field

from agent_env.records.base import Record
from agent_env.records.options import Sandbox


class GpuSpecs(Record):
    name: str
    compute_capability: str
    multiprocessors: int
    warp_size: int
    max_threads_per_block: int
    max_threads_per_multiprocessor: int
    registers_per_block: int
    registers_per_multiprocessor: int
    shared_bytes_per_block: int
    shared_bytes_per_block_opt_in: int
    shared_bytes_per_multiprocessor: int
    l2_bytes: int
    memory_bytes: int
    bandwidth_gb_s: float


class Machine(Record):
    """What a worker scores on."""

    sandbox: Sandbox
    layers: tuple[str, ...] | None = Field(
        default=None, description="the kinds of confinement in force, or None from a release that didn't record them"
    )
    gpu: GpuSpecs | None
    cpu: str
    torch: str
    compiler: str
    cuda: str | None = Field(description="the version of nvcc")
    driver: str | None = None
    triton: str | None = None
    plugins: tuple[str, ...] = Field(default=(), description="the backends from other packages, with their versions")
    languages: dict[str, str] = Field(default={}, description="those for the GPU that are installed, with versions")
    observers: tuple[str, ...] = Field(default=(), description="which of ncu and compute-sanitizer are installed")
    instruction_sets: tuple[str, ...] = Field(default=(), description="the CPU's vector and matrix extensions")
    cpu_caches: tuple[str, ...] = Field(default=(), description="the size of each level, for data")
