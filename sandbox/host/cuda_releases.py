"""The releases of CUDA that the image can be built for, and which drivers and GPUs each of them runs on. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from agent_env.errors import InputError, SetupError
from agent_env.sandbox.host.gpus import Gpu

Version = tuple[int, int]
# NVIDIA's images bring a newer driver library for some older drivers, and it refuses these.
CONSUMER_GPUS = ("GeForce", "TITAN")


@dataclass(frozen=True)
class CudaRelease:
    version: Version
    base: str
    torch: str
    torch_index: str
    """Empty for PyPI."""
    driver: int
    older_drivers: tuple[int, ...]
    """The branches that the base's NVIDIA_REQUIRE_CUDA admits too, and that this torch runs on."""
    oldest_gpu: Version
    newest_gpu: Version | None = None

    def __str__(self) -> str:
        return _dotted(self.version)

    @property
    def build_args(self) -> dict[str, str]:
        return {"BASE": self.base, "TORCH": self.torch, "TORCH_INDEX_URL": self.torch_index}

    def why_not(self, gpu: Gpu) -> str | None:
        if not self.oldest_gpu <= gpu.capability <= (self.newest_gpu or gpu.capability):
            return f"CUDA {self} can't compile for the {gpu.name}, of compute capability {_dotted(gpu.capability)}"
        is_admitted = _branch(gpu) in self.older_drivers and not any(word in gpu.name for word in CONSUMER_GPUS)
        if _branch(gpu) < self.driver and not is_admitted:
            return f"CUDA {self} needs driver {self.driver} or later, and this machine has {gpu.driver}"
        return None


# The best first. Torch 2.13 has no build for CUDA 12.8, which Blackwell needs before driver 580.
RELEASES = (
    CudaRelease(
        version=(13, 0),
        base="nvidia/cuda:13.0.1-devel-ubuntu24.04",
        torch="torch==2.13.0",
        torch_index="",
        driver=580,
        older_drivers=(535, 550, 565, 570, 575),
        oldest_gpu=(7, 5),
    ),
    CudaRelease(
        version=(12, 6),
        base="nvidia/cuda:12.6.3-devel-ubuntu24.04",
        torch="torch==2.13.0",
        torch_index="https://download.pytorch.org/whl/cu126",
        driver=560,
        older_drivers=(535, 550),
        oldest_gpu=(5, 0),
        newest_gpu=(9, 0),
    ),
    CudaRelease(
        version=(12, 8),
        base="nvidia/cuda:12.8.1-devel-ubuntu24.04",
        torch="torch==2.11.0",
        torch_index="https://download.pytorch.org/whl/cu128",
        driver=570,
        older_drivers=(535, 550, 560, 565),
        oldest_gpu=(7, 5),
    ),
)


def choose_release(gpus: Sequence[Gpu], named: str | None = None, base: str | None = None) -> CudaRelease:
    """The one that is named, or else the one in the base's tag, or else the best for the GPUs."""
    wanted = release_of(found[1]) if (found := re.search(r"cuda:?(\d+\.\d+)", base or "")) else None
    if named and not (wanted := next((release for release in RELEASES if str(release) == named), None)):
        raise InputError(f"--cuda takes {' or '.join(map(str, RELEASES))}, and got {named!r}")
    faults = {release: fault_of(release, gpus) for release in ([wanted] if wanted else RELEASES)}
    if not (fitting := [release for release, fault in faults.items() if not fault]):
        advice = "Choose another CUDA, or upgrade the driver." if wanted else "Upgrade the driver."
        raise SetupError(
            f"{faults[min(faults, key=_version_of)]}. {advice} "
            "To build for another machine, run `CUDA_VISIBLE_DEVICES= agent-env sandbox build --cuda VERSION`."
        )
    # A driver that is older than all of them has the best chance with the oldest.
    native = (release for release in fitting if all(_branch(gpu) >= release.driver for gpu in gpus))
    return next(native, min(fitting, key=_version_of))


def release_of(cuda_version: str) -> CudaRelease | None:
    """The newest that is no newer. Of CUDA 13.1, for example, all holds that is known of 13.0."""
    version = tuple(map(int, re.findall(r"\d+", cuda_version)[:2]))
    return max((each for each in RELEASES if each.version <= version), key=_version_of, default=None)


def fault_of(release: CudaRelease, gpus: Sequence[Gpu]) -> str | None:
    return next(filter(None, map(release.why_not, gpus)), None)


def _version_of(release: CudaRelease) -> Version:
    return release.version


def _branch(gpu: Gpu) -> int:
    return int((gpu.driver or "0").partition(".")[0])


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
