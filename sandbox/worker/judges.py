"""The judges that are warm: how one is started, how its task is admitted and timed, and who makes room."""

import time
from dataclasses import replace

from agent_env.records import Baseline, BaselineMode, Machine, Task, Timing
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.control import control_task
from agent_env.sandbox.contract.messages import (
    Admit,
    Admitted,
    Describe,
    Described,
    Findings,
    Trying,
    Unfit,
)
from agent_env.sandbox.contract.slots import MAX_JUDGES
from agent_env.sandbox.worker.cells import Cell, Cells, WorkerBroken
from agent_env.sandbox.worker.outcomes import Decided, death_of
from agent_env.sandbox.worker.sittings import Judge, Sittings
from agent_env.sandbox.worker.studies import Studies, Study, TaskKey, TaskSetup

GPU_BYTES_PER_JUDGE = 10 << 30
MAX_FATAL_DRAWS = 8
MODES: dict[Baseline, tuple[BaselineMode, ...]] = {
    "eager": ("eager",),
    "compile": ("compile",),
    "best": ("eager", "compile"),
}


class Judges:
    """All but `describe` and `is_ready` is only for whoever holds the device."""

    def __init__(self, cells: Cells, machine: Machine, sittings: Sittings) -> None:
        self.cells, self.limits, self.sittings = cells, cells.config.limits, sittings
        self._judges: dict[TaskKey, Judge] = {}
        self._studies = Studies()
        room = machine.gpu.memory_bytes // GPU_BYTES_PER_JUDGE if machine.gpu else MAX_JUDGES
        self._max_judges = max(2, min(MAX_JUDGES, room))

    @property
    def warm(self) -> int:
        return len(self._judges)

    def is_ready(self, setup: TaskSetup, baseline: Baseline) -> bool:
        """Then there is nothing to learn of the task while the compilers work. Its judge can start when needed."""
        study = self._studies.get(setup.key)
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

    def baseline_of(self, setup: TaskSetup, baseline: Baseline) -> tuple[BaselineMode, Timing]:
        known = self.of(setup).study.baselines
        if "compile" in MODES[baseline] and "compile" not in known:
            known["compile"] = self._time_compiled(setup)
        times = [(mode, timing) for mode in MODES[baseline] if isinstance(timing := known[mode], Timing)]
        if not times:
            raise Decided("task_error", "task", f"its reference fails under torch.compile: {known['compile']}")
        return min(times, key=lambda each: each[1].call_us)

    def _time_compiled(self, setup: TaskSetup) -> Timing | str:
        """A failure is remembered, so it must recur with the memory to itself, while the eager reference works."""
        for _ in range(2):
            run = self.sittings.run_reference(self.of(setup), "baseline", compiled=True)
            if isinstance(run.findings, Findings) and run.findings.timing:
                return run.findings.timing
            if isinstance(run.findings, Findings) and run.findings.outcome == "timeout":
                break
            self.dismiss_down_to(0)
        self.sittings.check_with(self.of(setup))
        return run.reason

    def of(self, setup: TaskSetup) -> Judge:
        key = setup.key
        if isinstance(unfit := self._studies.get(key), str):
            raise Decided("task_error", "task", unfit)
        # Taken out and put back, so that the one that has waited longest makes room. One that fell is left out.
        self._judges = {each: kept for each, kept in self._judges.items() if kept.cell.exit_code is None}
        judge = self._judges.pop(key, None) or self._prepare(setup)
        if isinstance(judge, Unfit) and judge.out_of_memory and self._judges:
            self.dismiss_down_to(0)
            judge = self._prepare(setup)
        if isinstance(judge, Unfit):
            if setup.task == control_task():
                raise WorkerBroken(f"a known-good task fails: {judge.reason}")
            self.sittings.check_with(self.of(replace(setup, task=control_task())))
            if not judge.out_of_memory and not self._studies.get(key):
                self._studies.put(key, judge.reason)
            raise Decided("task_error", "task", judge.reason)
        self._judges[key] = judge
        return judge

    def _prepare(self, setup: TaskSetup) -> Judge | Unfit:
        self.dismiss_down_to(self._max_judges - 1)
        self.sittings.runners.prepare(setup.device)
        study = known if isinstance(known := self._studies.get(setup.key), Study) else None
        fatal: list[str] = []
        while True:
            cell = self.cells.spawn("judge", on_gpu=setup.device == "cuda")
            dossier = study.dossier if study else None
            order = Admit(
                source=setup.task.source,
                device=setup.device,
                tf32=setup.tf32,
                fatal_draws=tuple(fatal),
                dossier=dossier,
            )
            answer, trying = self._admit(cell, order)
            if isinstance(answer, Admitted):
                break
            cell.end()
            if not trying or answer.out_of_memory or len(fatal) == MAX_FATAL_DRAWS:
                return answer
            fatal.append(trying)
        judge = Judge(setup, cell, study or Study())
        if study:
            return judge
        run = self.sittings.run_reference(judge, "baseline")
        if isinstance(run.findings, Findings) and run.findings.timing and run.findings.dossier:
            judge.study.dossier, judge.study.baselines["eager"] = run.findings.dossier, run.findings.timing
            self._studies.put(setup.key, judge.study)
            return judge
        cell.end()
        if isinstance(run.findings, Unfit):
            return run.findings
        reason = f"its own reference fails as a submission: {run.reason}"
        # Whatever the cause, the other judges' memory may have been part of it. Once they are gone, it is final.
        lacked_memory = setup.device == "cuda" and (bool(self._judges) or run.says_out_of_memory)
        return Unfit(reason=reason, out_of_memory=lacked_memory)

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

    def dismiss_down_to(self, count: int) -> None:
        while len(self._judges) > count:
            self._judges.pop(next(iter(self._judges))).cell.end()
