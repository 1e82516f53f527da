"""The results of the tools that earn nothing. Much of each is the account of the model's own process."""

from typing import Annotated, Literal

from pydantic import Field

from agent_env.records.base import Record
from agent_env.records.failure import Phase, Status
from agent_env.records.machine import Machine
from agent_env.records.measurements import MAX_KERNEL_NAME_CHARS, Bound, KernelResources, KernelTime

Assembly = Literal["ptx", "sass"]
Amount = Annotated[float, Field(ge=0, lt=1e18)]


class ToolResult(Record):
    status: Status = Field(description="`correct` if it ran to its end, which says nothing of a kernel's results")
    phase: Phase | None = Field(default=None, description="where it failed")
    cause: str = Field(default="", description="why the status is not `correct`")
    machine: Machine | None = None
    queue_s: float = Field(default=0.0, description="the part of `total_s` spent waiting for a turn")
    device_s: float = Field(default=0.0, description="the part of `total_s` for which it held the device")
    total_s: float = 0.0


class CompileResult(ToolResult):
    compiled: int = Field(default=0, description="how many extensions, and kernels that are compiled at launch")
    warnings: tuple[str, ...] = ()
    resources: tuple[KernelResources, ...] = ()
    assembly: dict[str, str] = Field(default={}, description="by kernel, if it was asked for")
    stopped_by: str = Field(default="", description="an exception of the file's, which may only be for want of a GPU")


class ScriptResult(ToolResult):
    output: str = Field(default="", description="the end of what it printed")


class KernelCounters(Record):
    """What Nsight Compute read of a kernel's longest launch."""

    name: str = Field(max_length=MAX_KERNEL_NAME_CHARS, description="with no template arguments or parameters")
    duration_ns: Amount
    dram_percent: Amount = Field(description="of the peak throughput")
    sm_percent: Amount = Field(description="of the peak throughput, in the busiest unit")
    occupancy_percent: Amount
    blocks: Amount
    block_threads: Amount
    registers: Amount
    blocks_by_registers: Amount = Field(description="how many blocks fit on an SM, if only this resource counted")
    blocks_by_shared_memory: Amount
    blocks_by_warps: Amount
    blocks_by_hardware: Amount
    load_requests: Amount
    load_sectors: Amount
    load_used_percent: Amount = Field(description="of the bytes of each sector, or 0 if that was not measured")
    store_requests: Amount
    store_sectors: Amount
    store_used_percent: Amount
    shared_wavefronts: Amount
    bank_conflicts: Amount
    local_load_sectors: Amount
    local_store_sectors: Amount


class ProfileResult(ToolResult):
    call_us: float | None = Field(default=None, description="in a loop over the same inputs, so with warm caches")
    times: tuple[KernelTime, ...] = ()
    resources: tuple[KernelResources, ...] = ()
    bound: Bound | None = None
    counters: tuple[KernelCounters, ...] = ()
    no_counters_because: str = ""


class SanitizeResult(ToolResult):
    found_a_fault: bool = Field(default=False, description="any other failure means that the check was not made")


class CallCost(Record):
    """What one call of an added tool cost. A tool with no job costs nothing, and has no status."""

    name: str
    status: Status | None = None
    total_s: float = 0.0
    queue_s: float = 0.0
    device_s: float | None = Field(default=None, description="None for a job that doesn't say")
