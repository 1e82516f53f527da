"""Brings a judge and a runner together, and sees the examination to its end."""

import re
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent_env.sandbox.contract.channel import ChannelError
from agent_env.sandbox.contract.messages import (
    Examine,
    Findings,
    Hush,
    Program,
    Purpose,
    Scouted,
    Timed,
    Unfit,
)
from agent_env.sandbox.worker.cells import Cell, Cells, WorkerBroken
from agent_env.sandbox.worker.outcomes import Decided, death_of, was_killed
from agent_env.sandbox.worker.runners import Runners
from agent_env.sandbox.worker.studies import Study, TaskSetup

LAST_WORD_S = 2
# It only earns a second try, and has no say in whose fault a failure is.
OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED")


@dataclass
class Judge:
    setup: TaskSetup
    cell: Cell
    study: Study


@dataclass(frozen=True)
class Run:
    findings: Findings | Unfit
    last_word: Scouted | None
    death: Decided
    killed: bool
    """Whether a signal from outside may have ended the runner."""

    @property
    def correct(self) -> bool:
        return isinstance(self.findings, Findings) and self.findings.outcome == "correct"

    @property
    def says_out_of_memory(self) -> bool:
        return bool(OUT_OF_MEMORY.search(self.reason))

    @property
    def reason(self) -> str:
        if isinstance(self.findings, Unfit):
            return self.findings.reason
        if self.last_word and self.last_word.failure:
            return self.last_word.failure.text
        return self.findings.cause or ("it ran out of time" if self.findings.outcome == "timeout" else self.death.cause)


class Sittings:
    """Only for whoever holds the device."""

    def __init__(self, cells: Cells, support_library: Path) -> None:
        self.cells, self.limits, self.support_library = cells, cells.config.limits, support_library
        self.runners = Runners(cells)

    def check_with(self, judge: Judge) -> None:
        if not (run := self.run_reference(judge, "control")).correct:
            raise WorkerBroken(f"a known-good control fails: {run.reason}")

    def run_reference(self, judge: Judge, purpose: Purpose, compiled: bool = False) -> Run:
        program = Program(
            code=judge.setup.task.source,
            class_name="Model",
            device=judge.setup.device,
            builds={},
            support_library=self.support_library,
            compiled=compiled,
            tf32=judge.setup.tf32,
        )
        return self.run(judge, program, purpose, self.limits.task_s)

    def run(self, judge: Judge, program: Program, purpose: Purpose, run_s: float) -> Run:
        """An operator or the kernel may kill any process, so that counts against the program only if it recurs."""
        run = self._run_once(judge, program, purpose, run_s)
        return self._run_once(judge, program, purpose, run_s) if run.killed else run

    def _run_once(self, judge: Judge, program: Program, purpose: Purpose, run_s: float) -> Run:
        judges_end, runners_end = socket.socketpair()
        with judges_end, runners_end, self.runners.take(judge.setup.device, runners_end) as runner:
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
        vanished = isinstance(findings, Findings) and findings.outcome == "runner_gone" and not last_word
        return Run(findings, last_word, death, killed=vanished and was_killed(runner))

    def _attend(self, judge: Judge) -> Findings | Unfit:
        while True:
            message = judge.cell.channel.receive(Hush, Timed, Findings, Unfit)
            if isinstance(message, Timed | Findings | Unfit):
                self.runners.prepare(judge.setup.device)
            elif isinstance(message, Hush) and message.on:
                self.cells.pause.begin()
                judge.cell.channel.send(message)
            else:
                self.cells.pause.end()
            if isinstance(message, Findings | Unfit):
                return message
