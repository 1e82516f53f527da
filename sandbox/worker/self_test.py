"""On a torch that the fast path was not written against, it must first get a known kernel right."""

import time

from agent_env.jobs import ScoreJob
from agent_env.records import Device, Limits, ScoringOptions, Verdict
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.sandbox.worker.context import WorkerContext
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.pipeline import run_job


def fault_of_the_fast_path(worker: WorkerContext, limits: Limits) -> str | None:
    """Where there is no GPU, the CUDA kernel is only compiled."""
    devices: tuple[Device, ...] = ("cpu", "cuda") if worker.machine.cuda else ("cpu",)
    return next(filter(None, (_fault_on(device, worker, limits) for device in devices)), None)


def _fault_on(device: Device, worker: WorkerContext, limits: Limits) -> str | None:
    job = ScoreJob(task=control_task(), kernel_code=control_code(device))
    try:
        verdict = run_job(job, worker, ScoringOptions(device=device, limits=limits), time.monotonic())
    except WorkerBroken as error:
        return str(error)
    assert isinstance(verdict, Verdict)
    if verdict.status not in ("correct", "not_run"):
        return verdict.cause
    return next((build.stock_because for build in verdict.builds if build.path == "stock"), None)
