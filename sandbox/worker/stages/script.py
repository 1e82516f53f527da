"""Runs a model's code with no judge. It holds the whole device, as a submission does, so it disturbs no timing."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from agent_env.records import Failure
from agent_env.sandbox.contract.builds import BuildResult
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.rules import SCRIPT_STALL_S, script_limit_s, stall_limit_s
from agent_env.sandbox.contract.scripts import Observer, ObserverWaits, Script, ScriptReport
from agent_env.sandbox.worker.exits import failure_of_exit, last_output
from agent_env.sandbox.worker.job_state import JobState
from agent_env.sandbox.worker.processes import START_S, SandboxedProcess
from agent_env.sandbox.worker.progress import Progress
from agent_env.sandbox.worker.stages.admit import known_profile
from agent_env.sandbox.worker.stages.compile import compile_new, explained

KEPT_OUTPUT_BYTES = 8000


@dataclass(frozen=True)
class ScriptRun:
    report: ScriptReport
    failure: Failure | None
    output: str


def run_script(state: JobState, observer: Observer | None = None) -> ScriptRun:
    """If it asks for a build, that is made while the device is free for others, and it starts again."""
    ends_at_s = state.device_s + script_limit_s(state.limits.run_s)
    while True:
        run = run_once(state, observer, state.results, ends_at_s - state.device_s)
        if run.failure or not compile_new(state, run.report.discovered.requests):
            return run


def run_once(state: JobState, observer: Observer | None, builds: Mapping[str, BuildResult], left_s: float) -> ScriptRun:
    processes, report, failure = state.worker.processes, ScriptReport(), None
    program = processes.observers.get(observer) if observer else None
    script = Script(
        program=state.program(with_task=True).model_copy(update={"builds": dict(builds)}),
        requests={key: state.requests[key] for key in builds},
        observer=observer,
        executable=str(program or state.worker.builds.toolchain.compiler),
    )
    with ExitStack() as held:
        if not program:
            _take_the_device(state, held)
        process = held.enter_context(
            processes.spawn("observed_script" if program else "script", state.device == "cuda")
        )
        process.kept_output_bytes = KEPT_OUTPUT_BYTES
        process.channel.deadline = time.monotonic() + (START_S if program else left_s)
        if observer in (None, "profiler"):
            process.channel.while_waiting = partial(_require_progress, Progress(process.pid), _stall_s(state))
        try:
            process.channel.send(script)
            report = _observed(state, process, held, left_s) if program else process.channel.receive(ScriptReport)
        except PeerLate as late:
            cause = str(late) or f"It ran for more than {script_limit_s(state.limits.run_s):g} s."
            failure = Failure("timeout", cause, "run")
        except ChannelError:
            failure = failure_of_exit(process, "run", with_output=False)
    if report.discovered.failure:
        failure = explained(state, report.discovered, "run")
    return ScriptRun(report, failure, last_output(process))


def _take_the_device(state: JobState, held: ExitStack) -> None:
    held.enter_context(state.running("script"))
    # The task's judge may have filled spare memory with inputs, and a script gets no second try.
    state.worker.judges.rest()


def _stall_s(state: JobState) -> float:
    profile = known_profile(state)
    return max(SCRIPT_STALL_S, stall_limit_s(state.limits.run_s), profile.slow_call_s if profile else 0.0)


def _require_progress(progress: Progress, stall_s: float, _waited_s: float) -> None:
    if progress.stalled_s() > stall_s:
        raise PeerLate(f"A kernel, or those that were queued together, didn't return within {stall_s:.3g} s.")


def _observed(state: JobState, process: SandboxedProcess, held: ExitStack, left_s: float) -> ScriptReport:
    """NVIDIA's tools start a Python of their own, which takes seconds to import torch and needs no device for that."""
    if isinstance(answer := process.channel.receive(ObserverWaits, ScriptReport), ScriptReport):
        return answer
    _take_the_device(state, held)
    held.callback(process.end)  # before the device is given back
    process.channel.deadline = time.monotonic() + left_s
    process.channel.send(answer)
    return process.channel.receive(ScriptReport)
