"""One submission's way: scout, build, run, verdict."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from agent_env.records import Advice, Device, KernelResources, KernelTime, Machine, Phase, Status, Verdict
from agent_env.sandbox.builder.diagnostics import missing_toolkit_part
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.messages import Failure, Findings, Order, Program, Scouted, Unfit
from agent_env.sandbox.contract.tf32 import tf32_fault, uses_tf32
from agent_env.sandbox.worker.bench import Bench
from agent_env.sandbox.worker.builds import Builds
from agent_env.sandbox.worker.cells import Cells
from agent_env.sandbox.worker.compile_report import describe_errors
from agent_env.sandbox.worker.outcomes import Decided, death_of
from agent_env.sandbox.worker.studies import TaskSetup

NO_GPU = "This machine has no GPU that torch can use."
STATUS_OF_FAILURE: dict[str, Status] = {"syntax": "compile_error", "no_class": "rejected"}


@dataclass(frozen=True)
class Workshop:
    machine: Machine
    cells: Cells
    builds: Builds
    bench: Bench


class Pipeline:
    def __init__(self, workshop: Workshop, order: Order, received: float) -> None:
        self.machine, self.cells, self.builds, self.bench = (
            workshop.machine,
            workshop.cells,
            workshop.builds,
            workshop.bench,
        )
        self.task, self.code, self.limits = order.task, order.code, workshop.cells.config.limits
        self.method, self.received, self.queue_s = order.method, received, time.monotonic() - received
        self.device: Device = self.method.device or "cuda"
        self.tf32 = uses_tf32(self.task.source, self.method.tf32)
        self.may_choose_cpu = self.method.device is None and not self.machine.gpu
        self.requests: dict[str, BuildRequest] = {}
        self.results: dict[str, BuildResult] = {}
        self.measured: dict[str, Any] = {}

    @property
    def setup(self) -> TaskSetup:
        return TaskSetup(self.task, self.device, self.tf32)

    def run(self) -> Verdict:
        try:
            if fault := tf32_fault(self.task.source):
                raise Decided("task_error", "task", fault)
            self._validate() if self.code is None else self._score()
            ending: dict[str, Any] = {"status": "correct"}
        except Decided as decided:
            ending = {"status": decided.status, "phase": decided.phase, "cause": decided.cause}
        return Verdict(
            task_id=self.task.id,
            task_sha256=self.task.sha256,
            device=self.device,
            tf32=self.tf32,
            machine=self.machine,
            builds=tuple(result.build for result in self.results.values()),
            queue_s=self.queue_s,
            total_s=time.monotonic() - self.received,
            **ending,
            **self.measured,
        )

    def _validate(self) -> None:
        self.device = "cpu" if self.may_choose_cpu else self.device
        if self.device == "cuda" and not self.machine.gpu:
            raise Decided("not_run", "task", NO_GPU)
        with self._holding_device():
            self.measured = self._baseline()

    @contextmanager
    def _holding_device(self) -> Iterator[None]:
        asked = time.monotonic()
        with self.bench.hold(self.device):
            self.queue_s += time.monotonic() - asked
            yield

    def _baseline(self) -> dict[str, Any]:
        mode, timing = self.bench.judges.baseline_of(self.setup, self.method.baseline)
        return {"baseline": timing, "baseline_mode": mode}

    def _score(self) -> None:
        if self.device == "cuda" and not self.machine.gpu:
            init_args = self.bench.judges.describe(self.task)
            scouted = self._scout(init_args)
            if not self.may_choose_cpu or scouted.uses_triton or any(request.with_cuda for request in scouted.requests):
                raise self._compile_only(scouted, init_args)
            self.device = "cpu"
        with ThreadPoolExecutor(1) as beside:
            # A new task is admitted while the compilers work. If it is unfit, that outranks the submission's fault.
            ready = self.bench.judges.is_ready(self.setup, self.method.baseline)
            admission = None if ready else beside.submit(self._admit)
            try:
                self._build_what_it_asks_for(self._scout(), None)
            finally:
                if admission:
                    admission.result()
        while not self._run():
            pass

    def _admit(self) -> None:
        with self.bench.hold(self.device):
            self._baseline()

    def _compile_only(self, scouted: Scouted, init_args: bytes) -> Decided:
        self._build_what_it_asks_for(scouted, init_args)
        for key, result in self.results.items():
            if result.outcome != "built":
                return self._build_failure(key)
        if self.method.advice:
            self.measured["advice"] = Advice(resources=self._resources())
        if any(request.with_cuda for request in self.requests.values()):
            return Decided("not_run", "run", f"{NO_GPU} The CUDA code was compiled, without errors.")
        return Decided("not_run", "run", f"{NO_GPU} No CUDA code was compiled, since none was passed to load_inline.")

    def _program(self, init_args: bytes | None = None) -> Program:
        return Program(
            code=self.code or "",
            class_name="ModelNew",
            device=self.device,
            builds=self.results,
            support_library=self.bench.support_library,
            tf32=self.tf32,
            capability=self.builds.capability,
            pickled_init_args=init_args,
        )

    def _scout(self, init_args: bytes | None = None) -> Scouted:
        with self.cells.spawn("scout") as cell:
            cell.channel.deadline = time.monotonic() + self.limits.import_s
            try:
                cell.channel.send(self._program(init_args))
                return cell.channel.receive(Scouted)
            except PeerLate:
                raise Decided(
                    "timeout", "import", f"Importing the file took more than {self.limits.import_s:g} s."
                ) from None
            except ChannelError:
                if (death := death_of(cell, "import")).status == "rejected":
                    raise death from None
                # It may have left for want of a GPU. The runner will show.
                return Scouted()

    def _build_what_it_asks_for(self, scouted: Scouted, init_args: bytes | None) -> None:
        """A scout is told that every new build worked. If one didn't, the next scout sees what the file does then."""
        while True:
            if scouted.failure and scouted.failure.kind in ("syntax", "build"):
                raise self._decide(scouted.failure, "import")
            fresh = self._build(scouted.requests)
            if all(result.outcome == "built" for result in fresh):
                break
            scouted = self._scout(init_args)
        # Any other exception may be due to the stand-ins, or to the missing GPU.
        if scouted.failure and scouted.failure.kind == "no_class" and not (self.machine.gpu and self.device == "cuda"):
            raise self._decide(scouted.failure, "import")

    def _build(self, requests: tuple[BuildRequest, ...]) -> list[BuildResult]:
        fresh = {key: request for request in requests if (key := request.key) not in self.requests}
        self.requests |= fresh
        if len(self.requests) > self.limits.builds:
            raise Decided("rejected", "build", f"It asks for more than {self.limits.builds} different builds.")
        if any(request.with_cuda for request in fresh.values()):
            if self.device == "cpu":
                raise Decided("rejected", "build", "The target is the CPU. Pass C++ in cpp_sources, and no CUDA.")
            if not self.machine.cuda:
                raise Decided("not_run", "build", f"{NO_GPU} It has no nvcc either, so the CUDA code was not compiled.")
        with ThreadPoolExecutor(max(1, len(fresh))) as pool:
            self.results |= dict(zip(fresh, pool.map(self.builds.get, fresh.values()), strict=True))
        return [self.results[key] for key in fresh]

    def _run(self) -> bool:
        """False if the runner asked for another build, which is made while the device is free for others."""
        with self._holding_device():
            baseline = self._baseline()
            run = self.bench.run_submission(self.setup, self._program())
            kernels = self.bench.profile(self.setup, self._program()) if run.correct and self.method.advice else ()
        findings = run.findings
        if isinstance(findings, Unfit):
            raise Decided("rejected", "run", "The judge failed twice with this submission, and works without it.")
        self.measured = {"accuracy": findings.accuracy, "seeds": findings.seeds}
        self.measured["advice"] = self._advice(findings, kernels) if self.method.advice else None
        if run.death.status == "rejected":
            raise run.death
        if findings.outcome == "correct":
            self.measured |= {"kernel": findings.timing, "library_share": findings.library_share, **baseline}
            return True
        if findings.outcome == "timeout":
            raise Decided("timeout", "run", f"Running it took more than {self.limits.run_s:g} s.")
        if findings.outcome != "runner_gone":
            raise self._with_swallowed_error(Decided(findings.outcome, "run", findings.cause))
        if run.last_word and run.last_word.failure:
            raise self._decide(run.last_word.failure, "run")
        if run.last_word and self._build(run.last_word.requests):
            return False
        raise run.death

    def _advice(self, findings: Findings, kernels: tuple[KernelTime, ...]) -> Advice:
        share, gpu = None, self.machine.gpu
        if self.device == "cuda" and gpu and findings.timing and findings.bytes_moved:
            share = findings.bytes_moved / (findings.timing.call_us * 1e3) / gpu.bandwidth_gb_s
        return Advice(
            times=kernels, resources=self._resources(), bytes_moved=findings.bytes_moved, bandwidth_share=share
        )

    def _resources(self) -> tuple[KernelResources, ...]:
        return tuple(kernel for result in self.results.values() for kernel in result.resources)

    def _decide(self, failure: Failure, phase: Phase) -> Decided:
        if failure.kind == "build" and failure.build_key in self.results and self.results[failure.build_key].errors:
            return self._build_failure(failure.build_key)
        return self._with_swallowed_error(
            Decided(STATUS_OF_FAILURE.get(failure.kind, "runtime_error"), phase, failure.text)
        )

    def _build_failure(self, key: str) -> Decided:
        errors = self.results[key].errors
        # Where there is a GPU this is an ordinary error, or a submission could choose to go unmeasured.
        if self.device == "cuda" and not self.machine.gpu and (part := missing_toolkit_part(list(errors))):
            return Decided("not_run", "build", f"{NO_GPU} Its CUDA toolkit lacks {part}, so the code was not compiled.")
        return Decided("compile_error", "build", describe_errors(errors, self.requests[key], self.code or ""))

    def _with_swallowed_error(self, decided: Decided) -> Decided:
        for key, result in self.results.items():
            if result.errors:
                decided.cause += f"\nThe file caught the error of a failed build:\n{self._build_failure(key).cause}"
                break
        return decided
