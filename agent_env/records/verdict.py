"""The result of scoring a submission."""

from typing import Literal

from pydantic import Field, computed_field

from agent_env.records.base import Record
from agent_env.records.failure import Phase, Status
from agent_env.records.machine import Machine
from agent_env.records.measurements import Accuracy, Advice, Build, Seeds, Timing
from agent_env.records.options import Device
from agent_env.reward import default_reward

BaselineMode = Literal["eager", "compile"]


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
