"""Stands in for a node's own executor, on GPUs that are only declared to Ray. Each submission names what it does."""

import os
import time
from pathlib import Path

import ray

from agent_env import SetupError
from tests.exports.samples import machine
from tests.runs.samples import verdict


class ActingExecutor:
    """A node's variable HARDWARE names a file, which holds its GPU's name or how it is broken."""

    def __init__(self, options, jobs):
        self.hardware = Path(os.environ["HARDWARE"]).read_text()

    def machine(self):
        if self.hardware == "no compiler":
            raise SetupError("no C++ compiler")
        return machine(self.hardware.removeprefix("sick "))

    def run(self, job):
        task, code = job.task, getattr(job, "kernel_code", "")
        time.sleep(0.2)
        if code == "end the actor":
            os._exit(1)
        while code.startswith("wait for ") and not Path(code.removeprefix("wait for ")).exists():
            time.sleep(0.05)
        where = f"{ray.get_runtime_context().get_node_id()} {os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()}"
        status = "infra_error" if self.hardware.startswith("sick") else "correct"
        return verdict(status, task=task, cause=where, machine=self.machine())
