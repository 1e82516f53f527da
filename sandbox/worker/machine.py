"""Finds out what a worker scores on."""

import importlib.metadata
import platform
import re
from pathlib import Path

from agent_env.errors import SetupError
from agent_env.records import GpuSpecs, Machine
from agent_env.sandbox.builder.toolchain import Toolchain
from agent_env.sandbox.contract.messages import Refusal
from agent_env.sandbox.worker.processes import Processes


def inspect_machine(processes: Processes, toolchain: Toolchain, plugins: tuple[str, ...]) -> Machine:
    config = processes.config
    gpu = _probe(processes, toolchain) if config.gpu_uuid else None
    named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        sandbox=config.sandbox,
        gpu=gpu,
        cpu=named[1] if named else platform.machine(),
        torch=toolchain.torch_version,
        compiler=toolchain.compiler_version,
        cuda=toolchain.nvcc_version,
        driver=config.gpu_driver if gpu else None,
        triton=_triton_version(),
        plugins=plugins,
    )


def _triton_version() -> str | None:
    """Nightly builds of torch bring it under another name."""
    names = ("triton", "pytorch-triton")
    return next((each.version for name in names for each in importlib.metadata.distributions(name=name)), None)


def _probe(processes: Processes, toolchain: Toolchain) -> GpuSpecs | None:
    if not toolchain.torch_has_cuda:
        return None
    if not toolchain.cuda_home:
        raise SetupError("no CUDA compiler: nvcc is not on the PATH. Install the CUDA toolkit, or set CUDA_HOME.")
    with processes.spawn("probe", on_gpu=True) as process:
        answer = process.channel.receive(GpuSpecs, Refusal)
    if isinstance(answer, Refusal):
        raise SetupError(answer.reason)
    return answer
