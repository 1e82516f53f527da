"""Times the forms of a reference that its profile lacks. The device is held for one run at a time."""

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from agent_env.records import BaselineMode, Failure, Timing
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.compiling import Compiled, CompileReference, UseDevice
from agent_env.sandbox.contract.messages import Discovered, EvaluationResult
from agent_env.sandbox.worker.baselines import BASELINE_STAGES, confirmed_undisturbed, time_reference
from agent_env.sandbox.worker.context import WorkerContext
from agent_env.sandbox.worker.evaluations import Evaluated
from agent_env.sandbox.worker.exits import failure_of_exit, was_killed
from agent_env.sandbox.worker.probed_runs import probed
from agent_env.sandbox.worker.processes import BUILD_NICENESS, SandboxedProcess
from agent_env.sandbox.worker.profiles import FormResult, TaskProfile, TaskSetup

# Any other failure may be the machine's or a neighbour's doing, and is only believed if it recurs.
FINAL = ("timeout", "incorrect")
SHOWN_CHARS = 300
# A graph replays the same kernels. Where they keep the GPU busy both forms take as long, and so confirm each other.
SAME_KERNELS: dict[BaselineMode, BaselineMode] = {
    "eager_graph": "eager",
    "compile": "compile_graph",
    "compile_graph": "compile",
}


class FormTimer:
    def __init__(self, worker: WorkerContext, setup: TaskSetup, profile: TaskProfile, since: float) -> None:
        """`since` is when the job that needs the forms came."""
        self._worker, self._setup, self._profile = worker, setup, profile
        self._limits = worker.evaluator.limits
        self._cache = b""
        """Inductor's, from the first runner that compiled. The later ones then run the same kernels."""
        self._first_runs: dict[BaselineMode, Evaluated] = {}
        # It needs the device a dozen times. From a later place in the queue it would start to compile only after every
        # waiting submission had run, and the device would then stand idle.
        self._take_turn = partial(worker.lock.hold, setup, since)

    def time(self, forms: Sequence[BaselineMode]) -> None:
        for form in forms:
            self._worker.profiles.add_form(self._setup, self._profile, form, self._result_of(form, forms))

    def _result_of(self, form: BaselineMode, wanted: Sequence[BaselineMode]) -> FormResult:
        if form == "compile_graph" and not (compiled := self._profile.forms["compile"]).timing:
            return compiled
        first, device = self._first_run(form), self._setup.device
        timing = first.result.timing
        other = self._timing_of(SAME_KERNELS.get(form), wanted) if timing else None
        if timing and other and confirmed_undisturbed([timing, other], device):
            return FormResult(timing=timing)
        runs = itertools.chain([first], map(self._run_twice_if_in_doubt, itertools.repeat(form)))
        timed = time_reference(partial(next, runs), device, self._limits.compile_s)
        if timed.form.timing:
            return timed.form
        with self._take_turn():
            self._worker.evaluator.run_control(self._worker.judges.of(self._setup))
        if form == "compile":
            cause = " ".join(timed.form.left_out.split())[:SHOWN_CHARS]
            self._worker.notify(f"The reference of {self._setup.task.id} fails under torch.compile: {cause}")
        return timed.form

    def _first_run(self, form: BaselineMode) -> Evaluated:
        if form not in self._first_runs:
            self._first_runs[form] = self._run_twice_if_in_doubt(form)
        return self._first_runs[form]

    def _timing_of(self, form: BaselineMode | None, wanted: Sequence[BaselineMode]) -> Timing | None:
        """No form is run only to confirm another."""
        if form and form in self._profile.forms:
            return self._profile.forms[form].timing
        return self._first_run(form).result.timing if form and form in wanted else None

    def _run_twice_if_in_doubt(self, form: BaselineMode) -> Evaluated:
        run = self._run(form, alone=False)
        if run.is_correct or run.failure.status in FINAL:
            return run
        # Or a submission that took all of the memory could have a form left out, and weaken a task's baseline for good.
        return self._run(form, alone=run.says_out_of_memory or run.was_killed)

    def _run(self, form: BaselineMode, alone: bool) -> Evaluated:
        """With `alone` it has the device and its memory to itself, from start to end."""
        worker, device = self._worker, self._setup.device
        runner = worker.processes.spawn("compiling_runner", device == "cuda") if "compile" in form else None
        with _Hold(self._take_turn, worker.evaluator.runners.parked, runner) as hold:
            try:
                if alone:
                    hold.take()
                    worker.judges.alone(self._setup)
                if runner and (failed := self._compile(runner, form, hold, alone)):
                    return failed
                hold.take()
                judge, evaluator = worker.judges.of(self._setup), worker.evaluator
                run = partial(evaluator.run_reference, judge, BASELINE_STAGES, form, runner)
                return probed(evaluator.runners.probes, device, run)
            finally:
                if runner:
                    hold.take()  # the end of a CUDA context disturbs a round
                    runner.end()

    def _compile(self, runner: SandboxedProcess, form: BaselineMode, hold: "_Hold", alone: bool) -> Evaluated | None:
        """Returns how it failed, if it did. Waiting for the device counts towards no deadline."""
        worker, channel, limit_s = self._worker, runner.channel, self._limits.compile_s
        channel.deadline = time.monotonic() + limit_s
        request = CompileReference(
            program=worker.evaluator.reference_program(self._setup, form),
            admission=self._profile.admission,
            cache=self._cache,
            cores=worker.processes.cores.building,
            niceness=BUILD_NICENESS,
        )
        try:
            channel.send(request)
            while isinstance(message := channel.receive(UseDevice, Compiled, Discovered), UseDevice):
                if message.on:
                    left_s = channel.deadline - time.monotonic()
                    hold.take()
                    channel.deadline = time.monotonic() + left_s
                    channel.send(message)
                elif not alone:
                    hold.give_back()
        except PeerLate:
            return _failed(Failure("timeout", f"Compiling it took more than {limit_s:g} s."))
        except ChannelError:
            hold.take()
            return _failed(failure_of_exit(runner, "run"), killed=was_killed(runner))
        if isinstance(message, Compiled):
            self._cache = self._cache or message.cache
            return None
        assert isinstance(message, Discovered) and message.failure
        return _failed(message.failure)


class _Hold(ExitStack):
    """The device's lock, which a compiling runner takes and gives back as often as it needs to."""

    def __init__(
        self,
        take_turn: Callable[[], AbstractContextManager[None]],
        parked: set[SandboxedProcess],
        runner: SandboxedProcess | None,
    ) -> None:
        super().__init__()
        self._take_turn, self._parked, self._runner, self._is_held = take_turn, parked, runner, False

    def take(self) -> None:
        if not self._is_held:
            self.enter_context(self._take_turn())
            self._is_held = True
            self._parked.discard(self._runner)
            self._allow_pauses(False)

    def give_back(self) -> None:
        if self._runner and self._runner.policy.gpu:
            self._parked.add(self._runner)
        self._is_held = False
        self._allow_pauses(True)
        self.close()

    def _allow_pauses(self, allowed: bool) -> None:
        """With the device it tunes kernels by their times, which a pause for another GPU's rounds would spoil."""
        if self._runner:
            self._runner.pausable = allowed


def _failed(failure: Failure, killed: bool = False) -> Evaluated:
    return Evaluated(EvaluationResult(failure=failure), None, None, failure, killed)
