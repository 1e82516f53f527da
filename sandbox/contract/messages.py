"""Every message between the processes of a worker, apart from the two on the clock (see `judge.rounds`)."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from agent_env.records import (
    MAX_KERNELS,
    Accuracy,
    Attribution,
    BaselineMode,
    Bound,
    Device,
    Failure,
    KernelTime,
    Language,
    Record,
    Seeds,
    Timing,
)
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult
from agent_env.sandbox.contract.rates import Rates
from agent_env.sandbox.contract.rules import DEFAULT_CAPABILITY
from agent_env.sandbox.contract.stages import EvaluationStage

MAX_TEXT_CHARS, MAX_STRUCTURE_CHARS = 8000, 1000
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARS)]
TRACE_BYTES = 64 << 20
REPORTED_STATUSES = ("compile_error", "runtime_error", "rejected")


class Refusal(Record):
    """Why a process can't start."""

    reason: str


# Between the supervisor and a process that imports a submission.


class Program(Record):
    code: str
    class_name: str
    device: Device
    builds: dict[str, BuildResult]
    support_library: Path
    form: BaselineMode = "eager"
    """How a reference is run."""
    traced: bool = False
    """Then it carries the descriptor of the memory for the trace."""
    tf32: bool = False
    capability: str = DEFAULT_CAPABILITY
    """For discovery, which has no GPU to ask."""
    pickled_init_args: bytes | None = None
    """For discovery, where no runner will follow it."""
    task: str = ""
    """Its source, for a job that has no judge."""
    caches: dict[str, bytes] = {}  # noqa: RUF012 (pydantic copies defaults)
    """What each backend that compiles at launch has compiled beforehand."""
    language: Language | None = None
    foreign_builds: frozenset[str] = frozenset()
    """The keys of those in another language than that."""

    @property
    def is_reference(self) -> bool:
        return self.class_name == "Model"


class Discovered(Record):
    """What a pass over the file found. A runner sends it too, when it leaves."""

    requests: tuple[BuildRequest, ...] = ()
    needs_gpu: bool = False
    failure: Failure | None = None
    failed_build: Text = ""
    """The key of the request whose error the file didn't catch."""
    to_precompile: tuple[Text, ...] = ()
    """The backends that would compile its kernels at their first launch."""

    @field_validator("failure")
    @classmethod
    def _is_its_own_fault(cls, failure: Failure | None) -> Failure | None:
        """A submission can write this message. With another status it could claim a reward, or go unmeasured."""
        if failure and (failure.status not in REPORTED_STATUSES or len(failure.cause) > MAX_TEXT_CHARS):
            raise ValueError("not a failure that a submission's process may report")
        return failure


# Between the supervisor and a judge.


class Describe(Record):
    source: str


class Described(Record):
    pickled_init_args: bytes


class MeasureRates(Record):
    """Answered with `Rates`, by a judge that holds no task."""

    device: Device


class Admit(Record):
    source: str
    device: Device
    fatal_draws: tuple[str, ...]
    tf32: bool = False
    admission: bytes | None = None
    """What an earlier judge learnt of this task."""
    rates: Rates | None = None


class Trying(Record):
    """Names the kind of draw that is about to run, in case it trips an assertion that ends the CUDA context."""

    draw: str | None


class Admitted(Record):
    pass


class JudgeFailed(Record):
    """A judge's last message."""

    failure: Failure
    out_of_memory: bool = False

    @classmethod
    def because(cls, cause: str, out_of_memory: bool = False) -> Self:
        return cls(failure=Failure("task_error", cause, "task"), out_of_memory=out_of_memory)


class Deadlines(Record):
    run_s: float
    warm_up_s: float
    """For loading the model and its first calls."""
    stall_s: float
    """For any stretch without a sign of progress, such as one kernel."""

    @classmethod
    def only_in_all(cls, run_s: float) -> Self:
        return cls(run_s=run_s, warm_up_s=run_s, stall_s=run_s)


class Evaluate(Record):
    """Carries the descriptor of a socket to the runner."""

    stages: tuple[EvaluationStage, ...]
    is_reference: bool
    runner_pid: int
    deadlines: Deadlines
    may_pool_inputs: bool = True
    """Whether the judge may fill spare memory with inputs and answers for the task's next runners, until it rests."""


class Rest(Record):
    """No runner of this task is next. The judge echoes it once it has freed what it had kept for one."""


class Stalled(Record):
    """Asks for how long the runner has shown no progress. The supervisor answers with another."""

    seconds: float = 0.0


class PauseBuilds(Record):
    """Asks for the builds to be paused, or to go on. The supervisor echoes the former once they are."""

    on: bool


class EvaluationResult(Record):
    failure: Failure | None = None
    runner_gone: bool = False
    """Then the runner, or the way in which its process ended, says why."""
    timing: Timing | None = None
    accuracy: Accuracy | None = None
    attribution: Attribution | None = None
    trace_failed: bool = False
    """Whether a traced round had no whole record, however often it was tried."""
    seeds: Seeds | None = None
    kernels: tuple[KernelTime, ...] = ()
    bytes_moved: int | None = None
    bound: Bound | None = None
    memory_was_scarce: bool = False
    """Whether the GPU had little more free than the reference needs, before the submission was loaded."""
    memory_was_pooled: bool = False
    """Whether the judge held much of it for pools of inputs, which it can do without."""
    admission: bytes | None = None
    """All that the judge has learnt of the task, once it has timed the reference."""


# Between a judge and a runner.


class TensorPlace(Record):
    offset: int
    """Of its storage, in bytes."""
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str
    storage_offset: int = 0
    storage_bytes: int | None = None
    """None for a dense tensor that has its storage to itself."""


class ArenaPlan(Record):
    """The arena holds the inputs of each call, then a heap, then room to copy each call's outputs to.

    The judge always takes an output's whole capacity. With the heap in the middle, that never reaches past the end.
    """

    calls: int
    input_bytes: int
    output_bytes: tuple[int, ...]
    heap_bytes: int
    written_bytes: int = 0
    """The inputs that a call must write come first among its inputs, within this many bytes."""

    @property
    def heap_start(self) -> int:
        return self.calls * self.input_bytes

    @property
    def copies_start(self) -> int:
        return self.heap_start + self.heap_bytes

    @property
    def total_bytes(self) -> int:
        return self.copies_start + self.calls * sum(self.output_bytes)


class Setup(Record):
    """Carries the descriptor of the arena."""

    plan: ArenaPlan


class Weight(Record):
    place: TensorPlace
    constant: float | None = None
    """What it was filled with, if the judge has given it other values."""


# When a submission's weights get the values that replace the reference's constants. The judge tries each in turn.
Matching = Literal["after construction", "as parameters are made", "as tensors are made"]


class Load(Record):
    """From here on the runner is not trusted. The arena holds the reference's weights."""

    weights_seed: int
    pickled_init_args: bytes
    weights: dict[str, Weight]
    """In the order in which they were made."""
    lazy: bool
    """Whether the reference has lazy modules. They draw their weights late, so the seed doesn't give them."""
    matching: Matching
    written: tuple[int, ...]
    """Positions, among the input tensors, of those that a call must write."""
    replaced: dict[str, tuple[str, ...]]
    """The parts of the arguments in which the reference puts other objects, each with its path."""
    backward: bool = False


class Loaded(Record):
    unmatched: tuple[Text, ...] = ()
    """The reference's weights that have no counterpart in the model."""


class Armed(Record):
    """The runner is waiting for the next word."""


Mode = Literal["first", "timed", "empty", "traced", "replayed", "profiled"]


class Round(Record):
    mode: Mode
    pickled_arguments: tuple[bytes, ...]
    """For each call, its arguments with a `TensorPlace` in place of each tensor."""


class OutputLayout(Record):
    structure: Text
    shapes: tuple[tuple[int, ...], ...]
    strides: tuple[tuple[int, ...], ...]
    dtypes: tuple[Text, ...]


class RoundReport(Record):
    layouts: tuple[OutputLayout, ...] = ()
    layout_of_call: tuple[int, ...] = ()
    launch_error: Text | None = None
    has_kernel: bool = False
    jit_kernels: frozenset[Text] = frozenset()
    own_kernels_contribute: bool = False
    replayed_a_primitive: bool = False
    kernels: tuple[KernelTime, ...] = Field(default=(), max_length=MAX_KERNELS)
