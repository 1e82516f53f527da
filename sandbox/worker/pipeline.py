"""The stages that each kind of job goes through. A stage ends the job early by raising a `Failure`."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Any

from agent_env.jobs import (
    BaselineJob,
    CompileJob,
    Job,
    JobResult,
    PrepareJob,
    ProfileJob,
    Receipt,
    RunJob,
    SanitizeJob,
    ScoreJob,
    ToolJob,
    ValidateJob,
)
from agent_env.records import Advice, BaselineMode, Failure, ScoringOptions, Verdict
from agent_env.sandbox.contract.control import control_task
from agent_env.sandbox.contract.languages import LANGUAGES
from agent_env.sandbox.contract.messages import Discovered
from agent_env.sandbox.worker import tool_pipelines
from agent_env.sandbox.worker.baselines import forms_of
from agent_env.sandbox.worker.context import WorkerContext
from agent_env.sandbox.worker.job_state import NO_GPU, JobState
from agent_env.sandbox.worker.judge_start import init_args_of
from agent_env.sandbox.worker.profiles import TaskProfile
from agent_env.sandbox.worker.stages.admit import admit, known_profile
from agent_env.sandbox.worker.stages.baseline import baseline_fields, time_forms
from agent_env.sandbox.worker.stages.compile import build_failure, compile_all
from agent_env.sandbox.worker.stages.discover import discover
from agent_env.sandbox.worker.stages.evaluate import evaluate
from agent_env.sandbox.worker.stages.locate import with_its_place
from agent_env.sandbox.worker.stages.precompile import precompile, require_no_compile_error
from agent_env.tf32 import tf32_fault


def run_job(job: Job[Any], worker: WorkerContext, options: ScoringOptions, received: float) -> JobResult:
    match job:
        case ScoreJob():
            return _verdict_of(_score, JobState(worker, options, job.task, job.kernel_code, received))
        case ValidateJob():
            return _verdict_of(_validate, JobState(worker, options, job.task, "", received))
        case BaselineJob():
            return _verdict_of(_time_baseline, JobState(worker, options, job.task, "", received))
        case PrepareJob():
            # Its place in the device's queue dates from its start, or a backlog would go before every submission.
            new_state = partial(JobState, worker, options, job.task, "")
            worker.background.start(job.task.sha256, lambda: _verdict_of(_prepare, new_state(time.monotonic())))
            return Receipt(machine=worker.machine)
        case CompileJob():
            state = JobState(worker, options, job.task, job.kernel_code, received)
            state.assembly = job.assembly
            return _result_of(tool_pipelines.compile_file, job, state)
        case RunJob():
            state = JobState(worker, options, job.task, job.kernel_code, received)
            state.class_name = ""
            return _result_of(tool_pipelines.run_python, job, state)
        case ProfileJob():
            state = JobState(worker, options, job.task, job.kernel_code, received)
            return _result_of(tool_pipelines.profile, job, state)
        case SanitizeJob():
            state = JobState(worker, options, job.task, job.kernel_code, received)
            return _result_of(tool_pipelines.sanitize, job, state)
    raise TypeError(f"no pipeline for a {job.kind} job")


def _result_of(pipeline: Callable[[JobState], None], job: ToolJob[Any], state: JobState) -> JobResult:
    ending = {"status": "correct"}
    try:
        _require_language(state)
        pipeline(state)
    except Failure as failure:
        ending = asdict(failure)
    cost = {"queue_s": state.queue_s, "device_s": state.device_s, "total_s": time.monotonic() - state.received}
    result: JobResult = job.result_type(machine=state.machine, **ending, **cost, **state.measured)
    return result


def _require_language(state: JobState) -> None:
    """Only one that was asked for. If an import could go unmeasured, a submission could choose to."""
    if state.language and state.language not in state.machine.languages:
        raise Failure("not_run", f"This machine doesn't have {LANGUAGES[state.language].title}.", "build")


def _verdict_of(pipeline: Callable[[JobState], None], state: JobState) -> Verdict:
    try:
        if fault := tf32_fault(state.task.source):
            raise Failure("task_error", fault, "task")
        pipeline(state)
    except Failure as failure:
        return state.verdict(failure)
    return state.verdict(None)


def _validate(state: JobState) -> None:
    _choose_device(state)
    _report_forms(state, _forms_of_admission(state))


def _time_baseline(state: JobState) -> None:
    _choose_device(state)
    _report_forms(state, forms_of(state.options.baseline, state.device))


def _prepare(state: JobState) -> None:
    _choose_device(state)
    time_forms(state, known_profile(state) or admit(state), forms_of(state.options.baseline, state.device))


def _choose_device(state: JobState) -> None:
    if state.lacks_device and state.options.device:
        raise Failure("not_run", NO_GPU, "task")
    if state.lacks_device:
        state.device = "cpu"


def _forms_of_admission(state: JobState) -> tuple[BaselineMode, ...]:
    """Those on which it depends whether the task is fit. `best` can always fall back on eager."""
    return ("compile",) if state.options.baseline == "compile" else ("eager",)


def _report_forms(state: JobState, forms: tuple[BaselineMode, ...]) -> None:
    profile = admit(state)
    state.measured = baseline_fields(state, profile, forms)
    state.measured["forms"] = {form: profile.forms[form].timing or profile.forms[form].left_out for form in forms}


def _score(state: JobState) -> None:
    """Only a submission that is right waits for the other forms of the reference."""
    _require_language(state)
    try:
        profile = _build_and_evaluate(state)
    except Failure as failure:
        raise with_its_place(state, failure) from None
    # A control shows whether the machine works, and nobody is paid for its speedup.
    baseline = "eager" if state.task == control_task() else state.options.baseline
    state.measured |= baseline_fields(state, profile, forms_of(baseline, state.device))


def _require_fit(state: JobState) -> None:
    profile, forms = known_profile(state) or admit(state, waits=False), _forms_of_admission(state)
    if state.task != control_task():
        baseline_fields(state, profile, forms)


def _build_and_evaluate(state: JobState) -> TaskProfile:
    if state.lacks_device:
        init_args = init_args_of(state.task, state.worker.processes)
        discovered = discover(state, init_args)
        if state.options.device or discovered.needs_gpu:
            raise _compile_only(state, discovered, init_args)
        state.device = "cpu"
    with ThreadPoolExecutor(1) as beside:
        # A new task is admitted while the compilers work. If it is unfit, that outranks the submission's fault.
        admission = beside.submit(_require_fit, state)
        try:
            precompile(state, discovered := compile_all(state, discover(state)))
            state.compiles_at_launch = bool(discovered.to_precompile)
        finally:
            admission.result()
    return evaluate(state)


def _compile_only(state: JobState, discovered: Discovered, init_args: bytes) -> Failure:
    discovered = compile_all(state, discovered, init_args)
    for key, result in state.results.items():
        if result.outcome != "built":
            return build_failure(state, key)
    precompile(state, discovered)
    require_no_compile_error(state)
    if state.options.advice:
        state.measured["advice"] = Advice(resources=state.resources)
    if any(request.with_cuda for request in state.requests.values()):
        return Failure("not_run", f"{NO_GPU} The CUDA code was compiled, without errors.", "run")
    if any(result.kernels for result in state.precompiled.values()):
        return Failure("not_run", f"{NO_GPU} The kernels that it launched were compiled, without errors.", "run")
    return Failure("not_run", f"{NO_GPU} No CUDA code was compiled, since none was passed to load_inline.", "run")
