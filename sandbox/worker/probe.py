"""Reads the GPU's limits, in a process of its own because that initialises CUDA."""

import importlib
import importlib.util

import torch

from agent_env.records import GpuSpecs
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.messages import Refusal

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
    try:
        supervisor.send(_read_specs())
    except (RuntimeError, AssertionError, ImportError) as error:
        supervisor.send(Refusal(reason=f"torch can't use the GPU: {str(error).splitlines()[0]}"))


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
