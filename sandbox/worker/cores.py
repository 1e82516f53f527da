"""Shares out the processor, so that nothing else of a worker runs on the cores that time."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

GPU_TIMING_CORES = 4


@dataclass(frozen=True)
class Cores:
    building: tuple[int, ...]
    """For compilers and all else that is not on the clock."""
    cpu_target: tuple[int, ...]
    # On a GPU, judge and runner both spin during a round, and must not slow each other.
    gpu_judge: tuple[int, ...]
    gpu_runner: tuple[int, ...]


def physical_cores() -> list[list[int]]:
    """Hyperthreads of one core slow each other, and Linux numbers them far apart."""
    siblings = defaultdict(list)
    for number in sorted(os.sched_getaffinity(0)):
        listing = Path(f"/sys/devices/system/cpu/cpu{number}/topology/thread_siblings_list")
        siblings[listing.read_text() if listing.exists() else str(number)].append(number)
    return list(siblings.values())


def share_out(physical: list[list[int]], gpu_ordinal: int, gpus_in_machine: int) -> Cores:
    cores = tuple(number for siblings in physical for number in siblings)
    skipped = GPU_TIMING_CORES * gpu_ordinal
    timing = cores[::-1][skipped : skipped + GPU_TIMING_CORES] or cores
    half = len(timing) // 2
    spare = cores[: -max(len(physical[-1]), GPU_TIMING_CORES * gpus_in_machine)]
    return Cores(
        # A small machine can't spare the cores that time. There, builds only yield to them.
        building=spare if len(spare) >= GPU_TIMING_CORES else cores,
        cpu_target=cores[-1:],
        gpu_judge=timing[:half] or timing,
        gpu_runner=timing[half:],
    )
