"""What Linux says of the cores that this process may use, and of the GPUs beside them."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

NVIDIA = "0x10de"
# VGA and 3D controllers. NVIDIA's audio functions and NVSwitches have other classes.
GPU_CLASSES = ("0x0300", "0x0302")


@dataclass(frozen=True)
class Topology:
    physical: list[list[int]]
    """The cores in this process's affinity, with the hyperthreads of one physical core together."""
    quota: float | None
    """How many cores' worth of time its cgroup gets."""
    gpus: dict[str, frozenset[int]]
    """The cores near each GPU, by PCI address. A container sees all of the machine's here, unlike in NVML."""

    @property
    def core_count(self) -> int:
        """How many can be busy at once."""
        allowed = sum(map(len, self.physical))
        return min(allowed, max(1, int(self.quota or allowed)))


def read_topology(root: Path = Path("/")) -> Topology:
    return Topology(_physical_cores(root), _quota(root), _gpus_on_the_bus(root))


def _physical_cores(root: Path) -> list[list[int]]:
    """Hyperthreads of one core slow each other, and Linux numbers them far apart."""
    siblings = defaultdict(list)
    for number in sorted(os.sched_getaffinity(0)):
        listing = _read(root / f"sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list")
        siblings[listing or str(number)].append(number)
    return list(siblings.values())


def _quota(root: Path) -> float | None:
    """The least along the way up. A container's mount may begin at its own cgroup, which the way up reaches too."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / ("cpu" if controllers else "") / each for each in (own, *own.parents)):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            with suppress(ValueError):  # the files are missing, or say "max"
                time_us, period_us = map(int, " ".join(_read(folder / name) for name in files).split())
                quotas += [time_us / period_us] * (time_us > 0)
    return min(quotas, default=None)


def _gpus_on_the_bus(root: Path) -> dict[str, frozenset[int]]:
    return {
        device.name: _numbers_in(_read(device / "local_cpulist"))
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if _read(device / "vendor") == NVIDIA and _read(device / "class").startswith(GPU_CLASSES)
    }


def _numbers_in(listing: str) -> frozenset[int]:
    spans = [part.split("-") for part in listing.split(",") if part]
    return frozenset(number for span in spans for number in range(int(span[0]), int(span[-1]) + 1))


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text().strip()
    return ""
