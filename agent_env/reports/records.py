"""A report, as `agent-env report --json` prints it."""

from typing import Any, Literal

from pydantic import Field

from agent_env.records import Record

Axis = Literal["step", "time"]
WarningKind = Literal[
    "rejections", "library_work", "edit_after_rejection", "beyond_the_bound", "same_code", "sandbox", "unsteady_timing"
]


class Estimate(Record):
    """A mean over tasks, each of which counts once, with a 95% interval if there are enough of them."""

    value: float
    low: float | None
    high: float | None
    tasks: int


class Percentiles(Record):
    count: int
    min: float
    p25: float
    p50: float
    p75: float
    p95: float
    max: float


class Counts(Record):
    episodes: int = 0
    scored: int = 0
    unmeasured: int = Field(default=0, description="not the model's fault, and in no rate")
    skipped: int = Field(default=0, description="inputs with nothing to score")
    damaged: int = Field(default=0, description="records that can't be read, and are in no other count")
    unfinished: int = Field(default=0, description="transcripts that were cut off")
    inferred_tasks: int = 0
    resubmitted: int = Field(default=0, description="episodes with more than one submission")
    submissions: int = 0
    drafts: int = 0
    repaired: int = 0
    ambiguous_repairs: int = 0
    cached_verdicts: int = 0
    mostly_library: int = Field(default=0, description="correct, with over half of the work left to libraries")
    malformed_calls: int = 0
    calls_in_text: int = 0


class Funnel(Record):
    """Scored episodes that got at least this far."""

    scored: int
    submitted: int
    compiled: int
    ran: int
    correct: int
    faster: int


class Groups(Record):
    """Those with two or more scored episodes. A trainer learns only from differences within one."""

    count: int = 0
    equal_rewards: int = 0
    only_noise: int = 0


class Bin(Record):
    above: float
    up_to: float
    episodes: int


class CommonError(Record):
    status: str
    message: str
    submissions: int
    example: str = Field(description="an episode's id")


class LargeSpeedup(Record):
    speedup: float
    task_id: str
    episode_id: str
    source: str | None
    kernel_us: float
    baseline_us: float
    library_share: float | None
    speedup_over_eager: float | None
    bound_share: float | None
    left_share: float | None


class TaskFigures(Record):
    task_id: str | None
    task_sha256: str | None
    episodes: int
    scored: int
    correct: int
    faster: int
    mean_reward: float | None
    median_speedup: float | None
    best_speedup: float | None
    geomean_speedup: float | None


class Target(Record):
    """What timed submissions were measured on and against."""

    hardware: str
    baseline: str = Field(description="the option that was chosen")
    baseline_mode: str
    tf32: bool
    torch: str
    cuda: str | None
    driver: str | None
    sandbox: str
    submissions: int = 0

    @property
    def against(self) -> str:
        return self.baseline + " with TF32" * self.tf32


class ToolCost(Record):
    calls: int
    worker_s: float = Field(description="less the queue")
    device_s: float = Field(description="for which they held the device")


class RunCost(Record):
    generation_s: Percentiles | None
    queue_s: Percentiles | None
    build_s: Percentiles | None
    verdict_s: Percentiles | None = Field(description="in the worker, less the queue")
    scoring_s: float = Field(description="the sum of `verdict_s`")
    prompt_tokens: int | None
    completion_tokens: int | None
    tools: dict[str, ToolCost] = Field(default={}, description="of each added tool, over all of its calls")


class CurvePoint(Record):
    """Means over the episodes of one span. Each is None where no episode has that figure."""

    start: int = Field(description="a step, or seconds since 1970")
    episodes: int
    scored: int
    reward: float | None
    pass_rate: float | None
    speedup: float | None
    bound_share: float | None
    own_share: float | None
    no_signal: float | None = Field(description="the share of groups that are equal, or apart only by noise")
    statuses: dict[str, float] = Field(description="shares of the submissions")
    tool_calls: dict[str, float] = Field(description="for each episode")


class Curve(Record):
    axis: Axis
    width: int = Field(description="the steps or seconds that a point covers")
    points: tuple[CurvePoint, ...]


class EpisodeWarning(Record):
    kind: WarningKind
    text: str
    since: int | None = Field(description="on the curve's axis: where a rate rose, or the first episode stands")
    episodes: int
    examples: tuple[str, ...] = Field(description="episodes' ids")


class RunComparison(Record):
    """Differences, paired by task."""

    run: str
    against: str
    pass_at_1: Estimate | None
    fast_1: Estimate | None
    mean_reward: Estimate | None
    speedup_ratio: Estimate | None


class RunReport(Record):
    name: str
    counts: Counts
    unmeasured_because: dict[str, int]
    skipped_because: dict[str, int]
    funnel: Funnel
    pass_at_k: dict[int, Estimate]
    fast_p: dict[str, Estimate]
    fast_p_over_eager: dict[str, Estimate] = Field(description="as KernelBench has it")
    mean_reward: Estimate | None
    geomean_speedup: Estimate | None
    geomean_speedup_over_eager: Estimate | None
    geomean_bound_share: Estimate | None
    mean_left_share: Estimate | None
    first_correct: Estimate | None = Field(description="pass@1 if only the first submission counted")
    gain_over_first: Estimate | None = Field(description="the paid speedup over the first's, where both are correct")
    speedups: Percentiles | None
    histogram: tuple[Bin, ...]
    statuses: dict[str, int]
    stop_reasons: dict[str, int]
    errors: tuple[CommonError, ...]
    largest_speedups: tuple[LargeSpeedup, ...]
    groups: Groups
    curve: Curve | None
    episode_warnings: tuple[EpisodeWarning, ...]
    cost: RunCost
    tasks: tuple[TaskFigures, ...]
    models: tuple[str, ...]
    targets: tuple[Target, ...]
    kind: str
    created: str
    version: str
    judge_rules: int
    reward_formula: str = Field(description="that paid the run, whichever the report uses")
    config: dict[str, Any]
    config_sha256: str


class Report(Record):
    format: Literal[1] = 1
    reward_formula: str
    warnings: tuple[str, ...]
    runs: tuple[RunReport, ...]
    comparisons: tuple[RunComparison, ...]
