"""Fixed work, whose time shows whether something else is slowing the machine. Only before there is a submission.

None of it is bound by the GPU's arithmetic, since an earlier submission could slow that by leaving the GPU hot.
"""

import os
import time
from collections.abc import Callable

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.arena import synchronize

# Each part lasts for a time slice or more, so that a process that shares the device gets a turn.
LAUNCHES = {"cuda": 1000, "cpu": 8000}
MEMORY_FLOATS, MEMORY_PASSES = {"cuda": 32 << 20, "cpu": 2 << 20}, {"cuda": 24, "cpu": 4}
YIELDS = 4


def time_probe(device: Device) -> dict[str, float]:
    """The microseconds of each part."""
    small, large = torch.empty(1, device=device), torch.empty(MEMORY_FLOATS[device], device=device)
    times_us = {
        "launches": _time_us(small.neg_, LAUNCHES[device], device),
        "memory": _time_us(large.neg_, MEMORY_PASSES[device], device),
    }
    del large
    if device == "cuda":
        torch.cuda.empty_cache()
    return times_us


def _time_us(step: Callable[[], object], count: int, device: Device) -> float:
    # Untimed: pages are mapped, and a core that has slept wakes up.
    for _ in range(1 + count // 4):
        step()
    synchronize(device)
    started = time.perf_counter()
    for _ in range(YIELDS):
        # A process that has just woken would otherwise have the core to itself for longer than the probe lasts.
        os.sched_yield()
        for _ in range(count // YIELDS):
            step()
    synchronize(device)
    return (time.perf_counter() - started) * 1e6
