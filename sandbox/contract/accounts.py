"""Where the time of traced calls went. The supervisor draws it up, and the judge decides by it."""

from typing import Literal, get_args

from agent_env.records import Record

Primitive = Literal["matrix product", "convolution", "attention", "FFT", "solver"]
PRIMITIVES: tuple[Primitive, ...] = get_args(Primitive)
CostKind = Literal[
    "own",
    "overhead",  # Python, and PyTorch's dispatcher
    "fill",  # or an allocation
    "copy",  # or a cast
    "readout",  # a tensor was handed to Python as a list or an array
    Primitive,
    "library",  # an operator or a GPU's kernel, timed exactly
    "sampled",  # other code that computes, such as NumPy's, known only from samples
    "unexplained",
]


class Cost(Record):
    """Work of one kind, name and size. The figures are for one call."""

    kind: CostKind
    name: str
    """Never the submission's own text, since the model reads it."""
    us: float
    count: float
    """Operators, launches or samples."""
    bytes_each: int | None = None
    """Of an operator's arguments and results. None for what ran outside any operator."""


class Account(Record):
    """Of one traced round, or the mean of several."""

    costs: tuple[Cost, ...]
    busy_us: float = 0.0
    """How long one call took at the least, whatever the tracing added."""
    serial_us: float = 0.0
    """The same, if no two of the GPU's kernels had overlapped."""
    sample_us: float = 0.0
    """What one sample adds to a call's figures: less than this can go unseen."""
    launches: float = 0.0
    ticks: int = 0
    """How often the runner was stopped and sampled, in all."""

    @property
    def is_whole(self) -> bool:
        return all(cost.kind != "unexplained" for cost in self.costs)


class StartTracing(Record):
    """From the judge. The supervisor echoes it."""

    interval_us: float
    """Between two samples, on average."""


class StopTracing(Record):
    """From the judge. The supervisor answers with the round's `Account`."""

    calls: int
    call_us: float
    """As it was timed."""
    began_ns: int
    ended_ns: int
    jit_kernels: frozenset[str]
