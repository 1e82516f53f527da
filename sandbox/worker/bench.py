"""The device and the judges that use it. One runner at a time, across processes too."""

import fcntl
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from agent_env.records import Baseline, BaselineMode, Device, KernelTime, Machine, Task, Timing
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.control import control_task
from agent_env.sandbox.contract.messages import (
    Admit,
    Admitted,
    Describe,
    Described,
    Examine,
    Findings,
    Hush,
    Program,
    Purpose,
    Scouted,
    Timed,
    Trying,
    Unfit,
)
from agent_env.sandbox.contract.slots import MAX_JUDGES
from agent_env.sandbox.worker.cells import Cell, Cells, WorkerBroken
from agent_env.sandbox.worker.outcomes import Decided, death_of
from agent_env.sandbox.worker.runners import Runners
from agent_env.sandbox.worker.studies import Studies, Study, TaskKey

GPU_BYTES_PER_JUDGE = 10 << 30
MAX_FATAL_DRAWS = 8
LAST_WORD_S = 2
# It only earns a second try, and has no say in whose fault a failure is.
OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")
MODES: dict[Baseline, tuple[BaselineMode, ...]] = {
    "eager": ("eager",),
    "compile": ("compile",),
    "best": ("eager", "compile"),
}


@dataclass
class Judge:
    task: Task
    device: Device
    cell: Cell
    study: Study


@dataclass(frozen=True)
class Run:
    findings: Findings | Unfit
    last_word: Scouted | None
    death: Decided

    @property
    def correct(self) -> bool:
        return isinstance(self.findings, Findings) and self.findings.outcome == "correct"


class Bench:
    def __init__(self, cells: Cells, machine: Machine, lock_fds: list[int], support_library: Path) -> None:
        self.cells, self.limits, self.support_library = cells, cells.config.limits, support_library
        self._lock, self._lock_fds = threading.Lock(), dict(zip(("cpu", "cuda"), lock_fds, strict=False))
        self._judges: dict[TaskKey, Judge] = {}
        self._studies, self._runners = Studies(), Runners(cells)
        room = machine.gpu.memory_bytes // GPU_BYTES_PER_JUDGE if machine.gpu else MAX_JUDGES
        self._max_judges = max(2, min(MAX_JUDGES, room))

    @contextmanager
    def hold(self, device: Device) -> Iterator[None]:
        """Everything below but `describe` and `is_ready` needs this."""
        with self._lock:
            fcntl.flock(self._lock_fds[device], fcntl.LOCK_EX)
            try:
                yield
            finally:
                self._runners.settle()
                fcntl.flock(self._lock_fds[device], fcntl.LOCK_UN)

    def is_ready(self, task: Task, device: Device, baseline: Baseline) -> bool:
        """Then there is nothing to learn of the task while the compilers work. Its judge can start when needed."""
        study = self._studies.get((task.sha256, device))
        known = [study.baselines.get(mode) if isinstance(study, Study) else None for mode in MODES[baseline]]
        return all(known) and any(isinstance(each, Timing) for each in known)

    def describe(self, task: Task) -> bytes:
        """The task's pickled constructor arguments, found without the device."""
        with self.cells.spawn("judge") as cell:
            cell.channel.deadline = time.monotonic() + self.limits.task_s
            try:
                cell.channel.send(Describe(source=task.source))
                answer = cell.channel.receive(Described, Unfit)
            except ChannelError:
                answer = Unfit(reason="it crashes or hangs when it is imported")
        if isinstance(answer, Unfit):
            raise Decided("task_error", "task", answer.reason)
        return answer.pickled_init_args

    def baseline_of(self, task: Task, device: Device, baseline: Baseline) -> tuple[BaselineMode, Timing]:
        known = self._judge_of(task, device).study.baselines
        if "compile" in MODES[baseline] and "compile" not in known:
            known["compile"] = self._time_compiled(task, device)
        times = [(mode, timing) for mode in MODES[baseline] if isinstance(timing := known[mode], Timing)]
        if not times:
            raise Decided("task_error", "task", f"its reference fails under torch.compile: {known['compile']}")
        return min(times, key=lambda each: each[1].call_us)

    def _time_compiled(self, task: Task, device: Device) -> Timing | str:
        """A failure is remembered, so it must recur with the memory to itself, while the eager reference works."""
        for _ in range(2):
            run = self._run_reference(self._judge_of(task, device), "baseline", compiled=True)
            if isinstance(run.findings, Findings) and run.findings.timing:
                return run.findings.timing
            if isinstance(run.findings, Findings) and run.findings.outcome == "timeout":
                break
            self._dismiss_down_to(0)
        self._check_with(self._judge_of(task, device))
        return _reason(run)

    def _judge_of(self, task: Task, device: Device) -> Judge:
        key = task.sha256, device
        if isinstance(unfit := self._studies.get(key), str):
            raise Decided("task_error", "task", unfit)
        judge = self._judges.pop(key, None) or self._prepare(task, device)
        if isinstance(judge, Unfit) and judge.out_of_memory and self._judges:
            self._dismiss_down_to(0)
            judge = self._prepare(task, device)
        if isinstance(judge, Unfit):
            if task == control_task():
                raise WorkerBroken(f"a known-good task fails: {judge.reason}")
            self._check_with(self._judge_of(control_task(), device))
            if not judge.out_of_memory and not self._studies.get(key):
                self._studies.put(key, judge.reason)
            raise Decided("task_error", "task", judge.reason)
        self._judges[key] = judge
        return judge

    def run_submission(self, task: Task, program: Program) -> Run:
        """A failure is only returned as the submission's once the reference has run in its place."""
        judge = self._judge_of(task, program.device)
        run = self._run(judge, program, "submission", self.limits.run_s)
        if isinstance(run.findings, Unfit) or (len(self._judges) > 1 and OUT_OF_MEMORY.search(_reason(run))):
            # A judge may fall by chance, and either side may have lacked the other judges' memory. So once more afresh.
            self._dismiss_down_to(0)
            judge = self._judge_of(task, program.device)
            run = self._run(judge, program, "submission", self.limits.run_s)
        wants_build = run.last_word is not None and run.last_word.failure is None
        if isinstance(run.findings, Unfit) or (run.findings.outcome in ("runner_gone", "timeout") and not wants_build):
            self._check_with(self._judge_of(task, program.device))
        return run

    def profile(self, task: Task, program: Program) -> tuple[KernelTime, ...]:
        """In a runner of its own: a profiler slows every later launch, and its failure must cost no verdict."""
        findings = self._run(self._judge_of(task, program.device), program, "profile", self.limits.run_s).findings
        return findings.kernels if isinstance(findings, Findings) else ()

    def _check_with(self, judge: Judge) -> None:
        if not (run := self._run_reference(judge, "control")).correct:
            raise WorkerBroken(f"a known-good control fails: {_reason(run)}")

    def _prepare(self, task: Task, device: Device) -> Judge | Unfit:
        self._dismiss_down_to(self._max_judges - 1)
        self._runners.prepare(device)
        study = known if isinstance(known := self._studies.get((task.sha256, device)), Study) else None
        fatal: list[str] = []
        while True:
            cell = self.cells.spawn("judge", on_gpu=device == "cuda")
            dossier = study.dossier if study else None
            order = Admit(source=task.source, device=device, fatal_draws=tuple(fatal), dossier=dossier)
            answer, trying = self._admit(cell, order)
            if isinstance(answer, Admitted):
                break
            cell.end()
            if not trying or answer.out_of_memory or len(fatal) == MAX_FATAL_DRAWS:
                return answer
            fatal.append(trying)
        judge = Judge(task, device, cell, study or Study())
        if study:
            return judge
        run = self._run_reference(judge, "baseline")
        if isinstance(run.findings, Findings) and run.findings.timing and run.findings.dossier:
            judge.study.dossier, judge.study.baselines["eager"] = run.findings.dossier, run.findings.timing
            self._studies.put((task.sha256, device), judge.study)
            return judge
        cell.end()
        if isinstance(run.findings, Unfit):
            return run.findings
        # Whatever the cause, the other judges' memory may have been part of it.
        return Unfit(reason=f"its own reference fails as a submission: {_reason(run)}", out_of_memory=device == "cuda")

    def _admit(self, cell: Cell, order: Admit) -> tuple[Admitted | Unfit, str | None]:
        cell.channel.deadline, trying = time.monotonic() + self.limits.task_s, None
        try:
            cell.channel.send(order)
            while isinstance(answer := cell.channel.receive(Trying, Admitted, Unfit), Trying):
                trying = answer.draw
            assert isinstance(answer, Admitted | Unfit)
            return answer, trying
        except PeerLate:
            return Unfit(reason=f"admitting it took more than {self.limits.task_s:g} s"), None
        except ChannelError:
            return Unfit(reason=death_of(cell, "task").cause), trying

    def _run_reference(self, judge: Judge, purpose: Purpose, compiled: bool = False) -> Run:
        program = Program(
            code=judge.task.source,
            class_name="Model",
            device=judge.device,
            builds={},
            support_library=self.support_library,
            compiled=compiled,
        )
        return self._run(judge, program, purpose, self.limits.task_s)

    def _run(self, judge: Judge, program: Program, purpose: Purpose, run_s: float) -> Run:
        judges_end, runners_end = socket.socketpair()
        with judges_end, runners_end, self._runners.take(judge.device, runners_end) as runner:
            runners_end.close()
            runner.channel.send(program)
            channel = judge.cell.channel
            channel.deadline = time.monotonic() + run_s + self.limits.task_s
            try:
                channel.send(Examine(purpose=purpose, runner_pid=runner.pid, run_s=run_s), [judges_end.fileno()])
                judges_end.close()
                findings = self._attend(judge)
            except ChannelError:
                findings = Unfit(reason="the judge crashed or hung")
            finally:
                self.cells.pause.end()
            last_word = None
            if isinstance(findings, Findings) and findings.outcome == "runner_gone":
                runner.channel.deadline = time.monotonic() + LAST_WORD_S
                with suppress(ChannelError):
                    last_word = runner.channel.receive(Scouted)
            death = death_of(runner, "run")
        if isinstance(findings, Unfit):
            judge.cell.end()
            self._judges.pop((judge.task.sha256, judge.device), None)
        return Run(findings, last_word, death)

    def _attend(self, judge: Judge) -> Findings | Unfit:
        while True:
            message = judge.cell.channel.receive(Hush, Timed, Findings, Unfit)
            if isinstance(message, Timed | Findings | Unfit):
                self._runners.prepare(judge.device)
            elif isinstance(message, Hush) and message.on:
                self.cells.pause.begin()
                judge.cell.channel.send(message)
            else:
                self.cells.pause.end()
            if isinstance(message, Findings | Unfit):
                return message

    def _dismiss_down_to(self, count: int) -> None:
        while len(self._judges) > count:
            self._judges.pop(next(iter(self._judges))).cell.end()


def _reason(run: Run) -> str:
    if isinstance(run.findings, Unfit):
        return run.findings.reason
    if run.last_word and run.last_word.failure:
        return run.last_word.failure.text
    return run.findings.cause or ("it ran out of time" if run.findings.outcome == "timeout" else run.death.cause)
