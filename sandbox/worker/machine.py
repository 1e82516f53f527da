"""Finds out what a worker scores on."""

import platform
import re
from pathlib import Path

from agent_env.errors import SetupError
from agent_env.records import GpuSpecs, Machine
from agent_env.sandbox.builder.toolchain import Toolchain
from agent_env.sandbox.contract.builds import LOAD_INLINE
from agent_env.sandbox.contract.channel import ChannelError
from agent_env.sandbox.contract.languages import LANGUAGES
from agent_env.sandbox.contract.messages import Refusal
from agent_env.sandbox.worker.cpu_specs import data_caches, instruction_sets
from agent_env.sandbox.worker.exits import failure_of_exit
from agent_env.sandbox.worker.processes import Processes


def inspect_machine(processes: Processes, toolchain: Toolchain, plugins: tuple[str, ...]) -> Machine:
    config = processes.config
    gpu = _probe(processes, toolchain) if config.gpu_uuid else None
    cpuinfo, languages = Path("/proc/cpuinfo").read_text(), _languages(toolchain)
    named = re.search(r"^model name\s*: (.*)", cpuinfo, re.MULTILINE)
    return Machine(
        sandbox=config.sandbox,
        layers=processes.enclosure.layers,
        gpu=gpu,
        cpu=named[1] if named else platform.machine(),
        torch=toolchain.torch_version,
        compiler=toolchain.compiler_version,
        cuda=toolchain.nvcc_version,
        driver=config.gpu_driver if gpu else None,
        triton=languages.get("triton"),
        plugins=plugins,
        languages=languages,
        observers=tuple(processes.observers),
        instruction_sets=instruction_sets(cpuinfo),
        cpu_caches=data_caches(Path(f"/sys/devices/system/cpu/cpu{processes.cores.cpu_target[0]}")),
    )


def _languages(toolchain: Toolchain) -> dict[str, str]:
    found: dict[str, str] = {}
    for language, spec in LANGUAGES.items():
        installed = spec.installed()
        version = (installed and installed.version) if spec.packages else toolchain.nvcc_version
        if version and (toolchain.nvcc_version or spec.backend != LOAD_INLINE):
            found[language] = version
    return found


def _probe(processes: Processes, toolchain: Toolchain) -> GpuSpecs | None:
    if not toolchain.torch_has_cuda:
        return None
    if not toolchain.cuda_home:
        raise SetupError("no CUDA compiler: nvcc is not on the PATH. Install the CUDA toolkit, or set CUDA_HOME.")
    with processes.spawn("probe", on_gpu=True) as process:
        try:
            process.channel.send(toolchain)
            answer = process.channel.receive(GpuSpecs, Refusal)
        except ChannelError:
            raise SetupError(f"reading the GPU's specs failed. {failure_of_exit(process, 'run').cause}") from None
    if isinstance(answer, Refusal):
        raise SetupError(answer.reason)
    return answer
