"""The protocol's bodies, and a verdict in its terms. Pure."""

import hashlib
from typing import Any, Literal, Self

from pydantic import Field

from agent_env.records import Record, Status, Task, Verdict
from agent_env.runs.paid import FunnelStep, funnel_step_of
from agent_env.serving.kernelgym.sections import as_one_file
from agent_env.serving.recording import TrainingLabels

ERROR_CODES: dict[Status, str] = {
    "incorrect": "CORRECTNESS_ERROR",
    "compile_error": "COMPILATION_ERROR",
    "runtime_error": "RUNTIME_ERROR",
    "timeout": "TIMEOUT_ERROR",
    "rejected": "VALIDATION_ERROR",
    "task_error": "SYSTEM_ERROR",
    "not_run": "RESOURCE_ERROR",
    "infra_error": "SYSTEM_ERROR",
}
GymStatus = Literal["processing", "completed", "failed"]


class GymRequest(TrainingLabels):
    """Its other fields, such as the numbers of trials, are ignored: the server's terms apply."""

    task_id: str = Field(min_length=1, max_length=100, description="names this request, and not its task")
    reference_code: str
    kernel_code: str
    entry_point: str = Field(default="Model", pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)
    backend: Literal["cuda", "triton", "cuda_agent"] | None = Field(
        default=None, description="the code is one Python file, or with `cuda_agent` three sections"
    )
    workflow: Literal["kernelbench"] | None = None

    def task(self) -> Task:
        source = self._named(self.reference_code, "")
        name = hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]
        return Task(id=f"kernelgym_{name}", domain="kernelgym", source=source)

    def code(self) -> str:
        return self._named(as_one_file(self.kernel_code) if self.backend == "cuda_agent" else self.kernel_code, "New")

    def _named(self, source: str, suffix: str) -> str:
        return source if self.entry_point == "Model" else f"{source}\n\nModel{suffix} = {self.entry_point}{suffix}\n"


class GymProgress(Record):
    task_id: str
    status: GymStatus = Field(description="`failed` means unmeasured, through no fault of the submission")
    error_message: str | None = None


class GymResult(GymProgress):
    """Trainers show all of it to the model, so it holds no more than the feedback does."""

    compiled: bool | None = None
    correctness: bool | None = None
    decoy_kernel: bool | None = Field(default=None, description="rejected for leaving the work to libraries")
    reference_runtime: float | None = Field(default=None, description="in milliseconds")
    kernel_runtime: float | None = Field(default=None, description="in milliseconds")
    speedup: float | None = None
    error_code: str | None = None
    metadata: dict[str, Any] = Field(default={}, description="the status and the reward of the verdict, among others")

    @classmethod
    def of(cls, task_id: str, verdict: Verdict) -> Self:
        is_correct = verdict.status == "correct"
        fields: dict[str, Any] = {
            "task_id": task_id,
            "error_code": ERROR_CODES.get(verdict.status),
            "error_message": None if is_correct else verdict.feedback,
            "metadata": {"verdict": verdict.status, "reward": verdict.reward},
        }
        if not verdict.measured:
            return cls(status="failed", **fields)
        if is_correct and verdict.kernel and verdict.baseline:
            fields |= {
                "kernel_runtime": verdict.kernel.call_us / 1e3,
                "reference_runtime": verdict.baseline.call_us / 1e3,
            }
            fields["metadata"] |= {
                "feedback": verdict.feedback,
                # Clients take the ratio of these for coverage. Not the kernel's own time, which can be padded.
                "custom_kernel_cuda_time_in_profiling_us": (verdict.own_share or 0.0) * verdict.kernel.call_us,
                "total_kernel_run_time_in_profiling_us": verdict.kernel.call_us,
            }
        return cls(
            status="completed",
            compiled=funnel_step_of(verdict) >= FunnelStep.compiled,
            correctness=is_correct,
            decoy_kernel=verdict.status == "rejected" and bool(verdict.left_share),
            speedup=verdict.speedup or 0.0,
            **fields,
        )


class GymHealth(Record):
    status: Literal["healthy"]
