"""Finds the GPUs through NVML, which leaves CUDA untouched in the caller's process."""

import os
from dataclasses import dataclass

import pynvml

from agent_env.errors import SetupError


@dataclass(frozen=True)
class Gpu:
    uuid: str
    ordinal: int
    minor: int
    """The number in /dev/nvidiaN."""
    count_in_machine: int = 1
    driver: str | None = None


def visible_gpus() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        driver = pynvml.nvmlSystemGetDriverVersion()
        present = [
            Gpu(
                pynvml.nvmlDeviceGetUUID(handle), ordinal, pynvml.nvmlDeviceGetMinorNumber(handle), len(handles), driver
            )
            for ordinal, handle in enumerate(handles)
        ]
    except pynvml.NVMLError as error:
        raise SetupError(f"the NVIDIA driver can't list the GPUs ({error}). See what nvidia-smi says.") from error
    finally:
        pynvml.nvmlShutdown()
    return select(present, os.environ.get("CUDA_VISIBLE_DEVICES"))


def select(present: list[Gpu], visible: str | None) -> list[Gpu]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: the list ends at the first entry that names no GPU."""
    if visible is None:
        return present
    chosen: list[Gpu] = []
    for entry in map(str.strip, visible.split(",")):
        if entry.startswith("MIG-"):
            raise SetupError("CUDA_VISIBLE_DEVICES names a MIG instance. Scoring needs a whole GPU.")
        named = [gpu for gpu in present if entry == str(gpu.ordinal) or (entry and gpu.uuid.startswith(entry))]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen
