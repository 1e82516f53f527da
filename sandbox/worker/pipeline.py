"""The stages that each kind of job goes through. A stage ends the job early by raising a `Failure`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agent_env.jobs import Job, JobResult, ScoreJob, ValidateJob
from agent_env.records import Advice, Failure, ScoringOptions, Verdict
from agent_env.sandbox.contract.messages import Discovered
from agent_env.sandbox.worker.context import WorkerContext
from agent_env.sandbox.worker.job_state import NO_GPU, JobState
from agent_env.sandbox.worker.judge_start import init_args_of
from agent_env.sandbox.worker.stages.admit import admit, is_admitted
from agent_env.sandbox.worker.stages.compile import build_failure, compile_all
from agent_env.sandbox.worker.stages.discover import discover
from agent_env.sandbox.worker.stages.evaluate import evaluate
from agent_env.tf32 import tf32_fault


def run_job(job: Job[Any], worker: WorkerContext, options: ScoringOptions, received: float) -> JobResult:
    match job:
        case ScoreJob():
            return _verdict_of(_score, JobState(worker, options, job.task, job.kernel_code, received))
        case ValidateJob():
            return _verdict_of(_validate, JobState(worker, options, job.task, "", received))
    raise TypeError(f"no pipeline for a {job.kind} job")


def _verdict_of(pipeline: Callable[[JobState], None], state: JobState) -> Verdict:
    try:
        if fault := tf32_fault(state.task.source):
            raise Failure("task_error", fault, "task")
        pipeline(state)
    except Failure as failure:
        return state.verdict(failure)
    return state.verdict(None)


def _validate(state: JobState) -> None:
    if state.lacks_device and state.options.device:
        raise Failure("not_run", NO_GPU, "task")
    if state.lacks_device:
        state.device = "cpu"
    state.measured = admit(state)


def _score(state: JobState) -> None:
    if state.lacks_device:
        init_args = init_args_of(state.task, state.worker.processes)
        discovered = discover(state, init_args)
        if state.options.device or discovered.needs_gpu:
            raise _compile_only(state, discovered, init_args)
        state.device = "cpu"
    with ThreadPoolExecutor(1) as beside:
        # A new task is admitted while the compilers work. If it is unfit, that outranks the submission's fault.
        admission = None if is_admitted(state) else beside.submit(admit, state, waits=False)
        try:
            compile_all(state, discover(state))
        finally:
            if admission:
                admission.result()
    evaluate(state)


def _compile_only(state: JobState, discovered: Discovered, init_args: bytes) -> Failure:
    compile_all(state, discovered, init_args)
    for key, result in state.results.items():
        if result.outcome != "built":
            return build_failure(state, key)
    if state.options.advice:
        state.measured["advice"] = Advice(resources=state.resources)
    if any(request.with_cuda for request in state.requests.values()):
        return Failure("not_run", f"{NO_GPU} The CUDA code was compiled, without errors.", "run")
    return Failure("not_run", f"{NO_GPU} No CUDA code was compiled, since none was passed to load_inline.", "run")
