"""On a torch that the fast path was not written against, it must first get a known kernel right."""

import time

from agent_env.records import Device, Method
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.sandbox.contract.messages import Order
from agent_env.sandbox.worker.cells import WorkerBroken
from agent_env.sandbox.worker.pipeline import Pipeline, Workshop


def fault_of_the_fast_path(workshop: Workshop) -> str | None:
    """Where there is no GPU, the CUDA kernel is only compiled."""
    devices: tuple[Device, ...] = ("cpu", "cuda") if workshop.machine.cuda else ("cpu",)
    return next(filter(None, (_fault_on(device, workshop) for device in devices)), None)


def _fault_on(device: Device, workshop: Workshop) -> str | None:
    order = Order(number=0, task=control_task(), code=control_code(device), method=Method(device=device))
    try:
        verdict = Pipeline(workshop, order, time.monotonic()).run()
    except WorkerBroken as error:
        return str(error)
    if verdict.status not in ("correct", "not_run"):
        return verdict.cause
    return next((build.stock_because for build in verdict.builds if build.path == "stock"), None)
