"""Finds the GPUs through NVML, which leaves CUDA untouched in the caller's process."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pynvml

from agent_env.errors import SetupError

ASK_CUDA_S = 120
# A node with no GPU often has the library all the same, from an image that it shares with those that have one.
NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
DRIVER_ADVICE = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "It was upgraded while its old kernel module stayed loaded. Run `sudo reboot`"
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: "Join the group that `ls -l /dev/nvidiactl` shows, with `sudo usermod -aG`",
}


@dataclass(frozen=True)
class Gpu:
    uuid: str
    ordinal: int
    minor: int
    """The number in /dev/nvidiaN. A container keeps the host's."""
    name: str = ""
    capability: tuple[int, int] = (0, 0)
    pci_address: str = ""
    """As Linux writes it."""
    driver: str | None = None
    fault: str | None = None
    """Why it can't score, and what mends that."""


def visible_gpus() -> list[Gpu]:
    """Those that can score."""
    return usable(chosen_gpus())


def usable(chosen: Sequence[Gpu]) -> list[Gpu]:
    """Where all have a fault, that is an error. It must not pass for a machine with no GPU."""
    if chosen and all(gpu.fault for gpu in chosen):
        raise SetupError(chosen[0].fault)
    return [gpu for gpu in chosen if not gpu.fault]


def chosen_gpus() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES names, with or without a fault."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and not re.match(r"\s*(\d|GPU-|MIG-)", visible):
        return []
    present = _present_gpus()
    # CUDA counts the fastest first, by a rule that it doesn't publish. Among GPUs of one model it counts as NVML does.
    is_mixed = len({gpu.name for gpu in present if gpu.name}) > 1
    if visible and visible.strip()[0].isdigit() and is_mixed and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        visible = _as_cuda_reads_it()
    return select(present, visible)


def select(present: list[Gpu], visible: str | None) -> list[Gpu]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: the list ends at the first entry that names no GPU."""
    if visible is None:
        return present
    chosen: list[Gpu] = []
    for entry in map(str.strip, visible.split(",")):
        if entry.startswith("MIG-"):
            raise SetupError("CUDA_VISIBLE_DEVICES names a MIG instance. Scoring needs a whole GPU.")
        named = [gpu for gpu in present if entry == str(gpu.ordinal) or (entry and gpu.uuid.startswith(entry))]
        if not named and entry.startswith("GPU-"):
            # A GPU that is lost no longer gives its UUID.
            named = [gpu for gpu in present if not gpu.uuid and gpu not in chosen][:1]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


def _present_gpus() -> list[Gpu]:
    try:
        pynvml.nvmlInit()
        try:
            driver, present = pynvml.nvmlSystemGetDriverVersion(), list[Gpu]()
            for index in range(pynvml.nvmlDeviceGetCount()):
                present += filter(None, [_inspect(index, len(present), driver)])
            return present
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value in NO_DRIVER:
            return []
        advice = DRIVER_ADVICE.get(error.value, "See what `nvidia-smi` says")
        otherwise = "or go on with no GPU after `export CUDA_VISIBLE_DEVICES=`"
        raise SetupError(f"the NVIDIA driver doesn't work ({error}). {advice}, {otherwise}.") from error


def _inspect(index: int, ordinal: int, driver: str) -> Gpu | None:
    """None if it is another job's. NVML counts such a GPU, and CUDA doesn't."""
    uuid = ""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid, pci = pynvml.nvmlDeviceGetUUID(handle), _if_supported(pynvml.nvmlDeviceGetPciInfo, handle)
        return Gpu(
            uuid=uuid,
            ordinal=ordinal,
            minor=pynvml.nvmlDeviceGetMinorNumber(handle),
            name=pynvml.nvmlDeviceGetName(handle),
            capability=pynvml.nvmlDeviceGetCudaComputeCapability(handle),
            pci_address=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else "",
            driver=driver,
            fault=_fault_of_mode(handle, ordinal, uuid),
        )
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION and not uuid:
            return None
        advice = "Look for its Xid in `sudo dmesg`, and run `sudo reboot`."
        return Gpu(uuid, ordinal, -1, driver=driver, fault=f"GPU {ordinal} doesn't answer ({error}). {advice}")


def _fault_of_mode(handle: Any, ordinal: int, uuid: str) -> str | None:
    # First, because under MIG only an instance has a compute mode.
    if (modes := _if_supported(pynvml.nvmlDeviceGetMigMode, handle)) and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        return f"GPU {ordinal} is in MIG mode, and scoring needs a whole GPU. Run `sudo nvidia-smi -i {uuid} -mig 0`."
    if (mode := _if_supported(pynvml.nvmlDeviceGetComputeMode, handle)) in (None, pynvml.NVML_COMPUTEMODE_DEFAULT):
        return None
    allows = "no process" if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED else "one process"
    advice = f"Run `sudo nvidia-smi -i {uuid} -c DEFAULT`."
    return f"GPU {ordinal} is in a compute mode that allows {allows}, and a verdict needs at least two. {advice}"


def _if_supported(query: Callable[[Any], Any], handle: Any) -> Any:
    try:
        return query(handle)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION):
            return None
        raise


def _as_cuda_reads_it() -> str:
    """CUDA_VISIBLE_DEVICES, as UUIDs."""
    command = [sys.executable, "-I", str(Path(__file__).with_name("cuda_order.py"))]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=ASK_CUDA_S).stdout
    except subprocess.SubprocessError as error:
        raise SetupError(
            "this machine has several models of GPU, and CUDA can't say which ones CUDA_VISIBLE_DEVICES means. "
            "Run `export CUDA_DEVICE_ORDER=PCI_BUS_ID`, or name them by the UUIDs in `nvidia-smi -L`."
        ) from error
