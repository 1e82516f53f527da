"""The judges that are warm, each with its task's profile. The one that has waited longest makes room."""

from dataclasses import replace
from functools import partial

from agent_env.records import Device, Failure, Machine
from agent_env.sandbox.contract.control import control_task
from agent_env.sandbox.contract.messages import JudgeFailed
from agent_env.sandbox.contract.slots import MAX_JUDGES
from agent_env.sandbox.contract.stages import EvaluationStage
from agent_env.sandbox.worker.baselines import BASELINE_STAGES, time_reference
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.evaluations import Evaluated, Evaluator, WarmJudge
from agent_env.sandbox.worker.judge_start import start_judge
from agent_env.sandbox.worker.probed_runs import probed
from agent_env.sandbox.worker.profiles import Profiles, TaskKey, TaskProfile, TaskSetup
from agent_env.sandbox.worker.rates import DeviceRates

GPU_BYTES_PER_JUDGE = 10 << 30
TRACED_STAGES: tuple[EvaluationStage, ...] = (*BASELINE_STAGES, "attribute")
TRACER_FAILS = "a known-good control can't be traced. Is another profiler, such as Nsight, attached to the worker?"


class Judges:
    """Only for whoever holds the device."""

    def __init__(self, machine: Machine, evaluator: Evaluator, profiles: Profiles, rates: DeviceRates) -> None:
        self._evaluator, self._profiles, self._rates = evaluator, profiles, rates
        self._judges: dict[TaskKey, WarmJudge] = {}
        room = machine.gpu.memory_bytes // GPU_BYTES_PER_JUDGE if machine.gpu else MAX_JUDGES
        self._max_judges = max(2, min(MAX_JUDGES, room))

    @property
    def warm(self) -> int:
        """With the runners that are compiling, since they hold memory too."""
        return len(self._judges) + len(self._evaluator.runners.parked)

    def of(self, setup: TaskSetup) -> WarmJudge:
        """Raises a `task_error` if the task is unfit."""
        self.rest(but=setup)
        # Taken out and put back, so that they stay in the order of their last use. One that fell is left out.
        self._judges = {key: kept for key, kept in self._judges.items() if kept.process.exit_code is None}
        self._judges[setup.key] = judge = self._judges.pop(setup.key, None) or self._new_judge(setup)
        return judge

    def alone(self, setup: TaskSetup) -> WarmJudge:
        """A new one, which leaves a runner all the memory that it can."""
        self.dismiss_down_to(0)
        return self.without_pools(setup)

    def without_pools(self, setup: TaskSetup) -> WarmJudge:
        judge = self.of(setup)
        judge.rest()
        judge.may_pool_inputs = False
        return judge

    def rest(self, but: TaskSetup | None = None) -> None:
        for key, judge in self._judges.items():
            if not but or key != but.key:
                judge.rest()

    def adopt_stored_profile(self, setup: TaskSetup) -> None:
        """If this worker's own baseline is unconfirmed, and another worker has since confirmed one."""
        own = self._profiles.remembered(setup)
        is_unconfirmed = isinstance(own, TaskProfile) and not own.is_stored
        if is_unconfirmed and self._profiles.stored(setup) and (judge := self._judges.pop(setup.key, None)):
            judge.process.end()

    def check_tracer(self, device: Device) -> None:
        """Ends the worker unless a known-good reference can be traced. If it can, the fault is the submission's."""
        judge = self.of(TaskSetup(control_task(), device, tf32=False))
        if (run := self._evaluator.run_reference(judge, TRACED_STAGES)).result.trace_failed or not run.is_correct:
            raise WorkerBroken(TRACER_FAILS)

    def dismiss_down_to(self, count: int) -> None:
        if not count:
            self._evaluator.runners.end_parked()
        while len(self._judges) > count:
            self._judges.pop(next(iter(self._judges))).process.end()

    def _new_judge(self, setup: TaskSetup) -> WarmJudge:
        if isinstance(profile := self._profiles.get(setup), Failure):
            # A copy, since an exception gathers a traceback each time that it is raised.
            raise replace(profile)
        judge = self._start(setup, profile)
        if isinstance(judge, JudgeFailed) and judge.out_of_memory and self.warm:
            self.dismiss_down_to(0)
            judge = self._start(setup, profile)
        if isinstance(judge, WarmJudge):
            return judge
        if setup.task == control_task():
            raise WorkerBroken(f"a known-good task fails: {judge.failure}")
        self._evaluator.run_control(self.of(replace(setup, task=control_task())))
        if not judge.out_of_memory and not (profile and profile.has_passed_here):
            self._profiles.remember(setup, replace(judge.failure))
        raise judge.failure

    def _start(self, setup: TaskSetup, profile: TaskProfile | None) -> WarmJudge | JudgeFailed:
        self.dismiss_down_to(self._max_judges - 1)
        self._evaluator.runners.prepare(setup.device)
        rates = self._rates.of(setup.device)
        process = start_judge(setup, profile.admission if profile else None, self._evaluator.processes, rates)
        if isinstance(process, JudgeFailed):
            return process
        if not profile:
            return self._make_profile(WarmJudge(setup, process, TaskProfile()))
        judge = WarmJudge(setup, process, profile)
        # Or a task that this worker can't run would look fit, and its honest kernels would get the blame.
        if not profile.has_passed_here:
            if not (run := self._evaluator.run_reference(judge, ("check",))).is_correct:
                process.end()
                return self._unfit(setup, run)
            profile.has_passed_here, profile.bound = True, run.result.bound
        return judge

    def _make_profile(self, judge: WarmJudge) -> WarmJudge | JudgeFailed:
        run = partial(self._evaluator.run_reference, judge, TRACED_STAGES)
        run_once = partial(probed, self._evaluator.runners.probes, judge.setup.device, run)
        timed = time_reference(run_once, judge.setup.device, self._evaluator.limits.task_s)
        if not (timed.form.timing and (admission := timed.last.result.admission)):
            judge.process.end()
            return self._unfit(judge.setup, timed.last)
        if timed.last.result.trace_failed:
            if judge.setup.task == control_task():
                raise WorkerBroken(TRACER_FAILS)
            self.check_tracer(judge.setup.device)
        if timed.is_confirmed:
            judge.profile = self._profiles.add(judge.setup, admission, timed.form)
        else:
            judge.profile = TaskProfile(admission, {"eager": timed.form})
            self._profiles.remember(judge.setup, judge.profile)
        if judge.profile.admission == admission:
            judge.profile.has_passed_here, judge.profile.bound = True, timed.last.result.bound
            return judge
        # Another worker came first. Its baseline goes with its weights and tolerances.
        judge.process.end()
        return self._start(judge.setup, judge.profile)

    def _unfit(self, setup: TaskSetup, run: Evaluated) -> JudgeFailed:
        # Whatever the cause, the other judges' memory may have been part of it. Once they are gone, it is final.
        lacked_memory = setup.device == "cuda" and (bool(self.warm) or run.says_out_of_memory)
        reason = f"its own reference fails as a submission: {run.failure}"
        return run.judge_failed or JudgeFailed.because(reason, out_of_memory=lacked_memory)
