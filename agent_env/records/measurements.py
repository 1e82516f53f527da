"""The parts of a verdict."""

from typing import Literal

from pydantic import Field

from agent_env.records.base import Record

MAX_KERNELS, MAX_KERNEL_NAME_CHARS = 256, 300
# Several times the drift of a quiet host's speed.
DISTURBED_SLOWDOWN = 1.25


class Timing(Record):
    """Time for one call, launch overhead included."""

    call_us: float
    noise_us: float
    alone_us: float = Field(description="in rounds of one call")
    in_a_loop_us: float | None = Field(description="in rounds of many calls, which only short kernels get")
    calls_per_round: int
    calls_timed: int
    probe_slowdown: float | None = Field(default=None, description="of fixed work beside it, where 1 is as usual")

    @property
    def is_disturbed(self) -> bool:
        return (self.probe_slowdown or 0) > DISTURBED_SLOWDOWN


class Accuracy(Record):
    calls_checked: int
    calls_set_aside: int = Field(description="near-ties, on which the reference itself is unstable")
    error_over_tolerance: float = Field(description="the largest that was not explained by a near-tie; 1 is the limit")
    float64_calibrated: bool


class OperatorTime(Record):
    name: str = Field(max_length=MAX_KERNEL_NAME_CHARS)
    call_us: float


class Attribution(Record):
    """Whose code the time of one call was spent in."""

    own_us: float = Field(description="in code that was compiled from the submission's text")
    free_us: float = Field(description="in allocation, fills, copies, and the vendors' primitives that are free")
    library_us: float = Field(description="in all else, or unexplained")
    reference_library_us: float = Field(description="what the reference, as it is written, spends in libraries")
    left: float = Field(ge=0, le=1, description="the share of the work that is left to libraries; 0 if next to none is")
    operators: tuple[OperatorTime, ...] = Field(default=(), description="what `library_us` is made of, longest first")
    free: tuple[str, ...] = Field(default=(), description="the kinds of library work that are free on this task")


class Bound(Record):
    """The least time that one call could take on this device."""

    call_us: float
    limit: Literal["memory", "arithmetic", "launch"] = Field(description="what sets it")
    bytes: int = Field(description="that must move")
    flops: int = Field(description="that must be done")
    memory_us: float = Field(default=0.0, description="the least time in which `bytes` can move")


class Build(Record):
    path: Literal["fast", "stock"]
    succeeded: bool
    cached: bool
    build_s: float
    cpu_s: float = Field(default=0.0, description="of all compilers together")
    stock_because: str | None = None


class KernelTime(Record):
    name: str = Field(max_length=MAX_KERNEL_NAME_CHARS)
    launches: float = Field(ge=0, lt=1e9, description="for each call")
    call_us: float = Field(ge=0, lt=1e12, description="all of one call's launches together")


class KernelResources(Record):
    """As ptxas reports them."""

    name: str = Field(max_length=MAX_KERNEL_NAME_CHARS)
    registers: int
    shared_bytes: int = Field(description="static only, except in Triton")
    stack_bytes: int
    spill_bytes: int


class Advice(Record):
    """For the next attempt. Part of it is the submission's own account, so no reward may rest on it."""

    times: tuple[KernelTime, ...] = ()
    resources: tuple[KernelResources, ...] = ()
    bytes_moved: int | None = Field(default=None, description="the inputs, parameters and outputs of a call, once each")
    bandwidth_share: float | None = Field(default=None, description="`bytes_moved` over time, against the GPU's peak")


class Seeds(Record):
    """Secret while scoring, and never part of the feedback."""

    weights: int
    inputs: int
