"""What goes into a scorer and what comes out."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from agent_env.reward import default_reward

Device = Literal["cpu", "cuda"]
Sandbox = Literal["docker", "local", "none"]
Baseline = Literal["eager", "compile", "best"]
BaselineMode = Literal["eager", "compile"]
Reuse = Literal["all", "builds", "none"]
Split = Literal["train", "test"]
Difficulty = Literal["easy", "medium", "hard"]
Sizes = Literal["default", "small", "all"]
Pay = Literal["best", "last"]
Phase = Literal["task", "import", "build", "run"]
Status = Literal[
    "correct",
    "incorrect",
    "compile_error",
    "runtime_error",
    "timeout",
    "rejected",
    "task_error",
    "not_run",
    "infra_error",
]
MAX_KERNELS, MAX_KERNEL_NAME_CHARS = 256, 300


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Task(Record):
    """A KernelBench-style file, as text. Only the worker executes it."""

    id: str
    domain: str
    source: str
    split: Split | None = None
    difficulty: Difficulty | None = None
    labels: tuple[str, ...] = ()

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()


class Limits(Record):
    """What one submission may use. Time spent in a queue counts towards none of the deadlines."""

    model_config = ConfigDict(extra="forbid")

    code_kb: int = Field(default=512, gt=0)
    builds: int = Field(default=16, gt=0, description="distinct calls of load_inline or load")
    import_s: float = Field(default=60, gt=0, description="the first pass over the file, which finds its builds")
    build_s: float = Field(default=600, gt=0, description="each build")
    run_s: float = Field(default=120, gt=0, description="import, construction and all calls together")
    task_s: float = Field(default=600, gt=0, description="admitting the task and timing its reference")
    memory_mb: int = Field(default=16384, gt=0, description="host memory")
    processes: int = Field(default=256, gt=0, description="processes and threads")
    disk_mb: int = Field(default=1024, gt=0, description="the scratch folder")
    output_mb: int = Field(default=64, gt=0, description="standard output and error")


class EpisodeRules(Record):
    submissions: int = Field(gt=0)
    pay: Pay
    free_compile_errors: bool
    one_shot: bool
    baseline: Baseline = "eager"
    tf32: bool = False


class Method(Record):
    """How a scorer measures."""

    device: Device | None
    baseline: Baseline = "eager"
    advice: bool = False
    tf32: bool = Field(default=False, description="for the tasks that don't choose")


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
    gpu: GpuSpecs | None
    cpu: str
    torch: str
    compiler: str
    cuda: str | None = Field(description="the version of nvcc")
    driver: str | None = None
    triton: str | None = None


class Timing(Record):
    """Time for one call, launch overhead included."""

    call_us: float
    noise_us: float
    alone_us: float = Field(description="in rounds of one call")
    in_a_loop_us: float | None = Field(description="in rounds of many calls, which only short kernels get")
    calls_per_round: int
    calls_timed: int


class Accuracy(Record):
    calls_checked: int
    calls_set_aside: int = Field(description="near-ties, on which the reference itself is unstable")
    error_over_tolerance: float = Field(description="the largest that was not explained by a near-tie; 1 is the limit")
    float64_calibrated: bool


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
    shared_bytes: int = Field(description="static only")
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


class Verdict(Record):
    """What was measured of one submission."""

    format: Literal[1] = 1
    status: Status
    phase: Phase | None = Field(default=None, description="where it failed")
    cause: str = Field(default="", description="why the status is not `correct`")
    feedback: str = Field(default="", description="the text that the model is shown")
    task_id: str
    task_sha256: str
    device: Device
    machine: Machine | None = None
    builds: tuple[Build, ...] = ()
    kernel: Timing | None = None
    baseline: Timing | None = None
    baseline_mode: BaselineMode | None = Field(default=None, description="how the reference ran for `baseline`")
    tf32: bool = Field(default=False, description="whether TF32 was on, for the reference and the submission")
    accuracy: Accuracy | None = None
    library_share: float | None = Field(default=None, description="of a call's time, by the runner's own account")
    advice: Advice | None = None
    seeds: Seeds | None = None
    cached: bool = Field(default=False, description="measured for an earlier request")
    queue_s: float = Field(default=0.0, description="the part of `total_s` spent waiting for a turn")
    total_s: float = 0.0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speedup(self) -> float | None:
        if self.status != "correct" or not self.kernel or not self.baseline:
            return None
        return self.baseline.call_us / self.kernel.call_us

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reward(self) -> float | None:
        return default_reward(self.status, self.speedup)
