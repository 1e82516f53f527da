"""What the stages of one job have found so far."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from agent_env.records import (
    MAX_KERNELS,
    Assembly,
    Device,
    Failure,
    KernelResources,
    Language,
    ScoringOptions,
    Task,
    Verdict,
)
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult
from agent_env.sandbox.contract.control import control_task
from agent_env.sandbox.contract.languages import counts_as_own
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
        """Fields of the result."""
        self.precompiled: dict[str, BuildResult] = {}
        """By backend. The submission's own code has run in these builders, so their bytes never count as its work."""
        self.compiles_at_launch = False
        self.device_s = 0.0
        self.class_name = "ModelNew"
        """A script has no class."""
        self.assembly: Assembly | None = None

    @property
    def language(self) -> Language | None:
        """A control shows whether the machine works, in whatever language it is."""
        return self.options.language if self.options.language and self.task != control_task() else None

    @property
    def setup(self) -> TaskSetup:
        return TaskSetup(self.task, self.device, self.tf32)

    @property
    def lacks_device(self) -> bool:
        return self.device == "cuda" and not self.machine.gpu

    @property
    def resources(self) -> tuple[KernelResources, ...]:
        return tuple(kernel for result in self.results.values() for kernel in result.resources)

    @property
    def all_resources(self) -> tuple[KernelResources, ...]:
        """With those that only the submission's own process vouches for, which no verdict holds."""
        return (*self.resources, *(each for result in self.precompiled.values() for each in result.resources))[
            :MAX_KERNELS
        ]

    @contextmanager
    def running(self, *stages: Stage, waits: bool = True) -> Iterator[None]:
        """Holds what these stages need of the device, or else a seat. `waits` is False for work on the side."""
        asked, need = time.monotonic(), need_of(stages)
        with self.worker.lock.hold(self.setup, self.received) if need else self.worker.seats:
            self.queue_s += ((began := time.monotonic()) - asked) * waits
            try:
                yield
            finally:
                self.device_s += (time.monotonic() - began) * bool(need)

    def program(self, init_args: bytes | None = None, with_task: bool = False) -> Program:
        language = self.language
        return Program(
            code=self.code,
            class_name=self.class_name,
            device=self.device,
            builds=self.results,
            support_library=self.worker.evaluator.support_library,
            tf32=self.tf32,
            capability=self.worker.builds.capability,
            pickled_init_args=init_args,
            task=self.task.source if with_task else "",
            caches={backend: result.library for backend, result in self.precompiled.items()},
            language=language,
            foreign_builds=frozenset(
                key for key, request in self.requests.items() if not counts_as_own(request.backend, language)
            ),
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
            device_s=self.device_s,
            total_s=time.monotonic() - self.received,
            **self.measured,
        )
