"""Brings a judge and a runner together, and sees their evaluation to its end."""

import re
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent_env.records import BaselineMode, Failure
from agent_env.sandbox.contract.accounts import StartTracing, StopTracing
from agent_env.sandbox.contract.channel import ChannelError
from agent_env.sandbox.contract.messages import (
    Deadlines,
    Discovered,
    Evaluate,
    EvaluationResult,
    JudgeFailed,
    PauseBuilds,
    Program,
    Rest,
    Stalled,
)
from agent_env.sandbox.contract.stages import EvaluationStage
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.exits import failure_of_exit, last_output, was_killed
from agent_env.sandbox.worker.processes import START_S, Processes, SandboxedProcess
from agent_env.sandbox.worker.profiles import TaskProfile, TaskSetup
from agent_env.sandbox.worker.progress import Progress
from agent_env.sandbox.worker.runners import Runners
from agent_env.sandbox.worker.tracing import Tracing

LAST_REPORT_S = 2
# It only earns a second try, and has no say in whose fault a failure is.
OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")


@dataclass
class WarmJudge:
    setup: TaskSetup
    process: SandboxedProcess
    profile: TaskProfile
    may_pool_inputs: bool = True
    has_rested: bool = True

    def rest(self) -> None:
        if not self.has_rested and self.process.exit_code is None:
            self.process.channel.deadline = time.monotonic() + START_S
            try:
                self.process.channel.send(Rest())
                self.process.channel.receive(Rest)
            except ChannelError:
                self.process.end()
        self.has_rested = True


@dataclass(frozen=True)
class Evaluated:
    """What the judge, the runner and the operating system each say of one evaluation."""

    result: EvaluationResult
    """Empty if the judge was lost."""
    judge_failed: JudgeFailed | None
    report: Discovered | None
    """The runner's last message, if it left of its own accord."""
    exit: Failure
    """How the runner's process ended."""
    was_killed: bool
    """Whether a signal from outside may have ended it."""
    output: str = ""
    """The end of what the runner printed."""

    @property
    def is_correct(self) -> bool:
        return not (self.judge_failed or self.result.failure or self.result.runner_gone)

    @property
    def failure(self) -> Failure:
        """For one that is not correct: the account that says most."""
        if self.judge_failed:
            return self.judge_failed.failure
        return (self.report and self.report.failure) or self.result.failure or self.exit

    @property
    def says_out_of_memory(self) -> bool:
        return not self.is_correct and bool(OUT_OF_MEMORY.search(self.failure.cause))


class Evaluator:
    """Only for whoever holds the device."""

    def __init__(self, processes: Processes, support_library: Path, operators: frozenset[str]) -> None:
        self.processes, self.limits, self.support_library = processes, processes.config.options.limits, support_library
        self.runners, self._operators = Runners(processes), operators

    def run_control(self, judge: WarmJudge) -> None:
        """Ends the worker unless the task's own reference passes."""
        if not (run := self.run_reference(judge, ("check",))).is_correct:
            raise WorkerBroken(f"a known-good control fails: {run.failure}")

    def reference_program(self, setup: TaskSetup, form: BaselineMode) -> Program:
        return Program(
            code=setup.task.source,
            class_name="Model",
            device=setup.device,
            builds={},
            support_library=self.support_library,
            form=form,
            tf32=setup.tf32,
        )

    def run_reference(
        self,
        judge: WarmJudge,
        stages: Sequence[EvaluationStage],
        form: BaselineMode = "eager",
        runner: SandboxedProcess | None = None,
    ) -> Evaluated:
        """A form that is compiled brings the runner that has compiled it."""
        program, deadlines = self.reference_program(judge.setup, form), Deadlines.only_in_all(self.limits.task_s)
        if runner:
            return self._run_once(judge, program, stages, deadlines, runner)
        return self.run(judge, program, stages, deadlines)

    def run(
        self, judge: WarmJudge, program: Program, stages: Sequence[EvaluationStage], deadlines: Deadlines
    ) -> Evaluated:
        """An operator or the kernel may kill any process, so that counts against the program only if it recurs."""
        run = self._run_once(judge, program, stages, deadlines)
        return self._run_once(judge, program, stages, deadlines) if run.was_killed else run

    def _run_once(
        self,
        judge: WarmJudge,
        program: Program,
        stages: Sequence[EvaluationStage],
        deadlines: Deadlines,
        own_runner: SandboxedProcess | None = None,
    ) -> Evaluated:
        judges_end, runners_end = socket.socketpair()
        with judges_end, runners_end, self.runners.take(judge.setup.device, runners_end, own_runner) as runner:
            runners_end.close()
            tracing, traced = Tracing(runner, program, self._operators), "attribute" in stages
            with suppress(ChannelError):  # the judge will find it gone
                runner.channel.send(program.model_copy(update={"traced": traced}), [tracing.memory.fd] * traced)
            request = Evaluate(
                stages=tuple(stages),
                is_reference=program.is_reference,
                runner_pid=runner.pid,
                deadlines=deadlines,
                may_pool_inputs=judge.may_pool_inputs,
            )
            channel, judge.has_rested = judge.process.channel, False
            channel.deadline = time.monotonic() + deadlines.run_s + self.limits.task_s
            try:
                channel.send(request, [judges_end.fileno()])
                judges_end.close()
                answer = self._await_answer(judge, program, tracing, Progress(runner.pid))
            except ChannelError:
                answer = JudgeFailed.because("the judge crashed or hung")
            finally:
                tracing.close()
                self.processes.pause.end()
            result, report = answer if isinstance(answer, EvaluationResult) else EvaluationResult(), None
            if result.runner_gone:
                runner.channel.deadline = time.monotonic() + LAST_REPORT_S
                with suppress(ChannelError):
                    report = runner.channel.receive(Discovered)
            ending = failure_of_exit(runner, "run")
        if judge_failed := answer if isinstance(answer, JudgeFailed) else None:
            judge.process.end()
        killed = result.runner_gone and not report and was_killed(runner)
        return Evaluated(result, judge_failed, report, ending, killed, last_output(runner))

    def _await_answer(
        self, judge: WarmJudge, program: Program, tracing: Tracing, progress: Progress
    ) -> EvaluationResult | JudgeFailed:
        channel, has_paused = judge.process.channel, False
        while True:
            match message := channel.receive(
                PauseBuilds, StartTracing, StopTracing, Stalled, EvaluationResult, JudgeFailed
            ):
                case PauseBuilds(on=True):
                    self.runners.await_start()
                    self.processes.pause.begin(bounded=not program.is_reference)
                    channel.send(message)
                case PauseBuilds():
                    self.processes.pause.end()
                    # The judge has measured its own cost, and the first calls that follow are not timed. An autotuner
                    # may time them, but on an H100 a start of CUDA slowed under a tenth of another process's kernels.
                    if not has_paused and judge.setup.device == "cuda":
                        self.runners.prepare(judge.setup.device)
                    has_paused = True
                case StartTracing():
                    tracing.start(message)
                    channel.send(message)
                case StopTracing():
                    channel.send(tracing.stop(message))
                case Stalled():
                    channel.send(Stalled(seconds=progress.stalled_s()))
                case _:
                    self.runners.prepare(judge.setup.device)
            if isinstance(message, EvaluationResult | JudgeFailed):
                return message
