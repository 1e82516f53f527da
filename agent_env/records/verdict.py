"""The result of scoring a submission."""

from typing import Literal

from pydantic import Field, computed_field

from agent_env.records.base import Record
from agent_env.records.failure import Phase, Status
from agent_env.records.machine import Machine
from agent_env.records.measurements import Accuracy, Advice, Attribution, Bound, Build, Seeds, Timing
from agent_env.records.options import Device
from agent_env.reward import OWN_FAULT, default_reward, log_speedup_reward

BaselineMode = Literal["eager", "compile", "eager_graph", "compile_graph"]


class Payment(Record):
    """What a submission was given. It is stored, so that no later change to a formula changes it."""

    formula: str
    reward: float | None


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
    eager: Timing | None = Field(default=None, description="of the reference as it is written")
    forms: dict[BaselineMode, Timing | str] = Field(
        default={}, description="of a task alone: the time of each form of its reference, or why it is left out"
    )
    bound: Bound | None = None
    attribution: Attribution | None = None
    tf32: bool = Field(default=False, description="whether TF32 was on, for the reference and the submission")
    accuracy: Accuracy | None = None
    library_share: float | None = Field(default=None, description="of a call's time; padding can lower it")
    advice: Advice | None = None
    seeds: Seeds | None = None
    cached: bool = Field(default=False, description="measured for an earlier request")
    queue_s: float = Field(default=0.0, description="the part of `total_s` spent waiting for a turn")
    device_s: float | None = Field(
        default=None, description="the part of `total_s` for which it held the device, without the baseline's forms"
    )
    total_s: float = 0.0
    payment: Payment | None = Field(default=None, description="by the reward formula of the environment")

    @property
    def measured(self) -> bool:
        """Whether the submission was found right or at fault. Only then can it have a reward."""
        return self.status == "correct" or self.status in OWN_FAULT

    @property
    def left_share(self) -> float | None:
        """Of the work, the share that is left to libraries."""
        return self.attribution.left if self.attribution else None

    @property
    def own_share(self) -> float | None:
        """Of the work, the share that its own kernels do. A verdict with no attribution has only a rough one."""
        left = self.attribution.left if self.attribution else self.library_share
        return None if left is None else max(0.0, 1 - left)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speedup(self) -> float | None:
        if self.status != "correct" or not self.kernel or not self.baseline:
            return None
        return self.baseline.call_us / self.kernel.call_us

    @computed_field  # type: ignore[prop-decorator]
    @property
    def speedup_over_eager(self) -> float | None:
        eager = self.eager or (self.baseline if self.baseline_mode in ("eager", None) else None)
        if self.status != "correct" or not self.kernel or not eager:
            return None
        return eager.call_us / self.kernel.call_us

    @computed_field  # type: ignore[prop-decorator]
    @property
    def bound_share(self) -> float | None:
        """1 for a kernel that reaches the bound."""
        if self.status != "correct" or not self.kernel or not self.bound:
            return None
        return self.bound.call_us / self.kernel.call_us

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reward(self) -> float | None:
        """What it was paid, or else what the default formula gives."""
        if self.payment:
            return self.payment.reward
        if self.status in OWN_FAULT:
            return 0.0
        if self.speedup is None:
            return None
        # Only a judge from before attribution gives none, and its verdicts keep the reward that they had then.
        if not self.attribution:
            return log_speedup_reward(self.speedup)
        at_bound = self.speedup / self.bound_share if self.bound_share else None
        return default_reward(self.speedup, at_bound, self.attribution.left)
