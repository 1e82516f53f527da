"""Reads the GPU's limits, in a process of its own because that initialises CUDA."""

import importlib
import importlib.util
from contextlib import suppress

import torch

from agent_env.records import GpuSpecs
from agent_env.sandbox.builder.toolchain import Toolchain
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.messages import Refusal

CUDA_12_INDEX = "https://download.pytorch.org/whl/cu126"
ATTRIBUTES = {
    "multiprocessors": "MULTIPROCESSOR_COUNT",
    "warp_size": "WARP_SIZE",
    "max_threads_per_block": "MAX_THREADS_PER_BLOCK",
    "max_threads_per_multiprocessor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "registers_per_block": "MAX_REGISTERS_PER_BLOCK",
    "registers_per_multiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "shared_bytes_per_block": "MAX_SHARED_MEMORY_PER_BLOCK",
    "shared_bytes_per_block_opt_in": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "shared_bytes_per_multiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "l2_bytes": "L2_CACHE_SIZE",
}


def preload() -> None:
    """Imports that every judge and runner would otherwise pay for."""
    if torch.version.cuda and importlib.util.find_spec("cuda"):
        importlib.import_module("cuda.bindings.driver")


def serve(supervisor: Channel) -> None:
    toolchain = supervisor.receive(Toolchain)
    answer: GpuSpecs | Refusal
    try:
        answer = _read_specs()
    except (RuntimeError, AssertionError, ImportError) as error:
        answer = Refusal(reason=f"torch can't use the GPU: {str(error).splitlines()[0]}")
    # Only now: torch crashes as it starts CUDA if these bindings have been called before it.
    with suppress(RuntimeError, ImportError):
        answer = _refusal_of_an_old_driver(toolchain) or answer
    supervisor.send(answer)


def _refusal_of_an_old_driver(toolchain: Toolchain) -> Refusal | None:
    """Where only nvcc is too new, all else works, and every kernel's launch would fail as if by its own fault."""
    from cuda.bindings import driver

    # Of the library that is loaded, which in a container may be newer than the host's.
    newest = (driver.cuDriverGetVersion()[1] or 0) // 1000
    for name, version, advice in (
        ("torch", torch.version.cuda, f"run `pip install --force-reinstall torch==2.13.0 --index-url {CUDA_12_INDEX}`"),
        ("nvcc", toolchain.nvcc_version, f"set CUDA_HOME to a toolkit of CUDA {newest}"),
    ):
        if version and 0 < newest < int(version.partition(".")[0]):
            fault = f"{name} is of CUDA {version}, and the driver only runs CUDA {newest}"
            return Refusal(
                reason=f"{fault}. Upgrade the driver, or {advice}. In Docker, run `agent-env sandbox build`."
            )
    return None


def _read_specs() -> GpuSpecs:
    from cuda.bindings import driver

    properties = torch.cuda.get_device_properties(0)

    def read(name: str) -> int:
        status, value = driver.cuDeviceGetAttribute(
            getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), 0
        )
        if status != driver.CUresult.CUDA_SUCCESS:
            raise RuntimeError(f"reading {name} gave {status.name}")
        return int(value)

    transfers_per_s = 2 * read("MEMORY_CLOCK_RATE") * 1000
    return GpuSpecs(
        name=properties.name,
        compute_capability=f"{properties.major}.{properties.minor}",
        memory_bytes=properties.total_memory,
        bandwidth_gb_s=round(transfers_per_s * read("GLOBAL_MEMORY_BUS_WIDTH") / 8 / 1e9),
        **{field: read(name) for field, name in ATTRIBUTES.items()},
    )
