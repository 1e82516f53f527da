from dataclasses import dataclass
from types import SimpleNamespace
from uuid import UUID

import pynvml
import pytest
from typer.testing import CliRunner

from agent_env import cli

H100 = "NVIDIA H100 80GB HBM3"


def uuid_of(index):
    return f"GPU-{UUID(bytes=bytes([0xA0 + index] * 16))}"


@dataclass
class Card:
    name: str = H100
    capability: tuple = (9, 0)
    mode: int = pynvml.NVML_COMPUTEMODE_DEFAULT
    mig: int | None = None
    """None for a model that has none."""
    error: int | None = None
    """What asking for its handle gives."""


def fail_with(error):
    if error is not None:
        raise pynvml.NVMLError(error)


@pytest.fixture
def nvml(monkeypatch):
    """Installs a driver with these cards, which answers and fails as nvml.h says."""
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)

    def install(*cards, driver="580.95.05", error=None):
        def unless(unsupported, answer):
            return fail_with(pynvml.NVML_ERROR_NOT_SUPPORTED if unsupported else None) or answer

        for name, function in {
            "Init": lambda: fail_with(error),
            "Shutdown": lambda: None,
            "SystemGetDriverVersion": lambda: driver,
            "DeviceGetCount": lambda: len(cards),
            "DeviceGetHandleByIndex": lambda index: fail_with(cards[index].error) or index,
            "DeviceGetUUID": uuid_of,
            "DeviceGetMinorNumber": lambda index: index,
            "DeviceGetName": lambda index: cards[index].name,
            "DeviceGetCudaComputeCapability": lambda index: cards[index].capability,
            "DeviceGetPciInfo": lambda index: SimpleNamespace(domain=0, bus=0x1A + index, device=0),
            "DeviceGetMigMode": lambda index: unless(cards[index].mig is None, [cards[index].mig] * 2),
            "DeviceGetComputeMode": lambda index: unless(cards[index].mig, cards[index].mode),
        }.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", function)

    return install


def invoke(*arguments):
    """In this process, where the mocks are."""
    return CliRunner().invoke(cli._app_for(list(arguments)), arguments)
