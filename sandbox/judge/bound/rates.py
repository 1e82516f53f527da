"""Measures a device's rates. Each is the best of several ways and tries, since too low a rate would inflate a bound."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.numerics import allow_tf32
from agent_env.sandbox.contract.rates import MemoryLevel, Precision, Rates

TRIES = {"cuda": 8, "cpu": 4}
MEMORY_BYTES = {"cuda": 2 << 30, "cpu": 96 << 20}
# A small working set is gone over until this much has moved, so that the cost of a call doesn't count.
LEAST_MOVED_BYTES = {"cuda": 2 << 30, "cpu": 16 << 20}
ROW_SHIFT, SPARE_ELEMENTS = 32, 1 << 20
MATRIX_SIDES = {"cuda": (2048, 4096, 8192), "cpu": (64, 192, 512)}
LONG_PRODUCT_US = 1000.0
ASSUMED_CPU_CACHES = (2 << 20, 256 << 20)
DTYPES: dict[Precision, tuple[torch.dtype, ...]] = {
    64: (torch.float64,),
    32: (torch.float32,),
    16: (torch.float16, torch.bfloat16),
    8: (torch.int8, torch.float8_e4m3fn),
}


def measure_rates(device: Device) -> Rates:
    allow_tf32(False)
    # First, since they also bring a GPU's clocks up.
    flops = {bits: max(_matrix_rate(dtype, device) for dtype in dtypes) for bits, dtypes in DTYPES.items()}
    behind = [0, *accumulate(_cache_sizes(device))]
    most = MEMORY_BYTES[device] if device == "cpu" else min(MEMORY_BYTES[device], torch.cuda.mem_get_info()[0] // 2)
    # Well inside each cache, but beyond the one before it.
    sizes = [min(most, 2 * nearer or size // 4) for nearer, size in pairwise(behind)]
    memory = torch.ones(most // 4 + SPARE_ELEMENTS, device=device)
    measured = [_bandwidth(memory[: size // 8 * 2], device) for size in (*sizes, most)]
    levels = [MemoryLevel(behind_bytes=size, bytes_per_us=max(measured[at:])) for at, size in enumerate(behind)]
    return Rates(memory=tuple(levels), flops_per_us=flops)


def _cache_sizes(device: Device) -> list[int]:
    if device == "cuda":
        return [torch.cuda.get_device_properties(0).L2_cache_size]
    with suppress(OSError, ValueError):
        folder = Path(f"/sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}/cache")
        # The first two are the halves of the first level, which is too small to matter.
        sizes = [int(path.read_text().strip().removesuffix("K")) << 10 for path in sorted(folder.glob("*/size"))[2:]]
        if sizes and all(sizes):
            return sizes
    return list(ASSUMED_CPU_CACHES)


def _bandwidth(values: torch.Tensor, device: Device) -> float:
    """The best of reading, writing and copying them."""
    passes = max(1, LEAST_MOVED_BYTES[device] // values.nbytes)
    first, second = values.chunk(2)

    def repeated(work: Callable[[], object]) -> Callable[[], object]:
        return lambda: [work() for _ in range(passes)]

    ways = [
        # All passes in one launch. With a stride of 0 the sum would not run along the rows.
        lambda: values.as_strided((passes, len(values)), (ROW_SHIFT, 1)).sum(1),
        repeated(lambda: values.dot(values)),
        repeated(lambda: values.fill_(1.0)),
        repeated(lambda: second.copy_(first)),
        repeated(lambda: torch.neg(first, out=second)),
    ]
    return passes * values.nbytes / _least_us(min(ways, key=TIMERS[device]), device)


def _matrix_rate(dtype: torch.dtype, device: Device) -> float:
    best = 0.0
    with suppress(RuntimeError, ValueError):  # the device has no such product
        for side in MATRIX_SIDES[device]:
            took_us = _least_us(_product(dtype, side, device), device)
            best = max(best, 2 * side**3 / took_us)
            if took_us > LONG_PRODUCT_US:
                break
    return best


def _product(dtype: torch.dtype, side: int, device: Device) -> Callable[[], object]:
    # Constants draw less power than random values, so the clock stays at its highest.
    left, right = (torch.ones(side, side, device=device).to(dtype) for _ in range(2))
    if dtype == torch.int8:
        return lambda: torch._int_mm(left, right.T)
    if dtype.itemsize == 1:
        one = torch.ones((), device=device)
        return lambda: torch._scaled_mm(left, right.T, one, one, out_dtype=torch.bfloat16, use_fast_accum=True)
    return lambda: left @ right.T


def _least_us(work: Callable[[], object], device: Device) -> float:
    return min(TIMERS[device](work) for _ in range(TRIES[device]))


def _gpu_us(work: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()  # keeps the GPU busy while the timed work is launched
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def _cpu_us(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1e6


TIMERS = {"cuda": _gpu_us, "cpu": _cpu_us}
