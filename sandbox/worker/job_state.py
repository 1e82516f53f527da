"""What the stages of one job have found so far."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agent_env.records import Device, Failure, KernelResources, ScoringOptions, Task, Verdict
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult
from agent_env.sandbox.contract.messages import Program
from agent_env.sandbox.contract.stages import Stage, need_of
from agent_env.sandbox.worker.context import WorkerContext
from agent_env.sandbox.worker.profiles import TaskSetup
from agent_env.tf32 import uses_tf32

NO_GPU = "This machine has no GPU that torch can use."


class JobState:
    def __init__(self, worker: WorkerContext, options: ScoringOptions, task: Task, code: str, received: float) -> None:
        self.worker, self.options, self.task, self.code = worker, options, task, code
        self.machine, self.limits = worker.machine, options.limits
        self.received, self.queue_s = received, time.monotonic() - received
        self.device: Device = options.device or "cuda"
        self.tf32 = uses_tf32(task.source, options.tf32)
        self.requests: dict[str, BuildRequest] = {}
        self.results: dict[str, BuildResult] = {}
        self.measured: dict[str, Any] = {}
        """Fields of the verdict."""

    @property
    def setup(self) -> TaskSetup:
        return TaskSetup(self.task, self.device, self.tf32)

    @property
    def lacks_device(self) -> bool:
        return self.device == "cuda" and not self.machine.gpu

    @property
    def resources(self) -> tuple[KernelResources, ...]:
        return tuple(kernel for result in self.results.values() for kernel in result.resources)

    @contextmanager
    def running(self, *stages: Stage, waits: bool = True) -> Iterator[None]:
        """Holds what these stages need of the device. `waits` is False for work that the job does on the side."""
        asked = time.monotonic()
        with self.worker.lock.hold(self.device, need_of(stages)):
            self.queue_s += (time.monotonic() - asked) * waits
            yield

    def program(self, init_args: bytes | None = None) -> Program:
        return Program(
            code=self.code,
            class_name="ModelNew",
            device=self.device,
            builds=self.results,
            support_library=self.worker.evaluator.support_library,
            tf32=self.tf32,
            capability=self.worker.builds.capability,
            pickled_init_args=init_args,
        )

    def verdict(self, failure: Failure | None) -> Verdict:
        return Verdict(
            status=failure.status if failure else "correct",
            phase=failure.phase if failure else None,
            cause=failure.cause if failure else "",
            task_id=self.task.id,
            task_sha256=self.task.sha256,
            device=self.device,
            tf32=self.tf32,
            machine=self.machine,
            builds=tuple(result.build for result in self.results.values()),
            queue_s=self.queue_s,
            total_s=time.monotonic() - self.received,
            **self.measured,
        )
