"""Why a GPU kernel is slow, in words, from its profile. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from agent_env.records import GpuSpecs, KernelCounters, KernelResources, ProfileResult
from agent_env.tools.advice import short_name
from agent_env.tools.units import format_time

Cause = Literal[
    "launches", "host", "uncoalesced", "bank_conflicts", "spills", "occupancy", "memory", "compute", "latency"
]
DIAGNOSED_KERNELS, LEAST_SHARE_OF_TIME = 3, 0.1
# A launch costs a few microseconds however little it does.
MANY_LAUNCHES, SHORT_KERNEL_US = 8, 10.0
IDLE_SHARE, LEAST_IDLE_US = 0.5, 30.0
# Nsight Compute's own rules call a unit the limit from 60% of its peak, and saturated from 80%.
BUSY_PERCENT, SATURATED_PERCENT = 60.0, 80.0
# A warp that reads 32 adjacent floats touches 4 sectors. A broadcast uses little of its sector too, but has only one.
SCATTERED_SECTORS, WASTEFUL_PERCENT = 8.0, 50.0
# A flaw counts once it makes up this share of a kernel's traffic through L1.
NOTABLE_SHARE = 0.25
LOW_OCCUPANCY_PERCENT = 30.0
# The sine and cosine keep this much on the stack, and touch it only for huge arguments.
MATH_STACK_BYTES = 40


@dataclass(frozen=True)
class Bottleneck:
    cause: Cause
    text: str


def diagnose(profile: ProfileResult) -> list[Bottleneck]:
    """First what concerns the whole call, and then each of the longest kernels, its flaws before its limit."""
    found = list(_of_the_call(profile))
    gpu = profile.machine.gpu if profile.machine else None
    busy_us = sum(kernel.call_us for kernel in profile.times)
    for kernel in profile.times[:DIAGNOSED_KERNELS]:
        name = short_name(kernel.name)
        if kernel.call_us < LEAST_SHARE_OF_TIME * busy_us or (found and found[0].cause == "launches"):
            break
        counters = next((each for each in profile.counters if _function(each.name) == _function(name)), None)
        compiled = [each for each in profile.resources if short_name(each.name) == name]
        # An autotuner compiles many of one name, and which of them ran is not known.
        resources = compiled[0] if len(compiled) == 1 else None
        causes = _by_counters(counters, resources, gpu) if counters else _by_compiler(resources, gpu)
        found += [Bottleneck(cause, f"{name} {text}") for cause, text in causes]
    return found


def _of_the_call(profile: ProfileResult) -> Iterator[Bottleneck]:
    launches, busy_us = sum(each.launches for each in profile.times), sum(each.call_us for each in profile.times)
    idle_us = (profile.call_us or 0) - busy_us
    if launches >= MANY_LAUNCHES and busy_us / launches < SHORT_KERNEL_US:
        yield Bottleneck(
            "launches",
            f"Too many launches: {launches:.0f} in a call, of {format_time(busy_us / launches)} each, so launching "
            "costs as much as the work. Fuse them, or move the loop into one kernel.",
        )
    elif profile.times and idle_us > max(LEAST_IDLE_US, IDLE_SHARE * (profile.call_us or 0)):
        yield Bottleneck(
            "host",
            f"The GPU is idle for {format_time(idle_us)} of each call, so the host sets the pace. Do less in Python, "
            "and avoid what waits for the GPU, such as .item() or a copy to the CPU.",
        )


def _by_counters(
    kernel: KernelCounters, resources: KernelResources | None, gpu: GpuSpecs | None
) -> Iterator[tuple[Cause, str]]:
    local = kernel.local_load_sectors + kernel.local_store_sectors
    # A wavefront serves up to four sectors.
    traffic = max(1.0, kernel.load_sectors + kernel.store_sectors + local + 4 * kernel.shared_wavefronts)
    flaws: list[tuple[float, Cause, str]] = []
    for verb, requests, sectors, used in (
        ("loads", kernel.load_requests, kernel.load_sectors, kernel.load_used_percent),
        ("stores", kernel.store_requests, kernel.store_sectors, kernel.store_used_percent),
    ):
        # Asynchronous copies, as in a pipelined product, are left out of the share that is used. It is then 0.
        if requests and sectors / requests >= SCATTERED_SECTORS and 0 < used < WASTEFUL_PERCENT:
            text = (
                f"has uncoalesced {verb}: a warp touches {sectors / requests:.0f} sectors at once, and uses "
                f"{used:.0f}% of their bytes. Have adjacent threads take adjacent addresses, or transpose through "
                "shared memory."
            )
            flaws.append((sectors * (1 - used / 100) / traffic, "uncoalesced", text))
    if kernel.bank_conflicts:
        ways = kernel.shared_wavefronts / max(1.0, kernel.shared_wavefronts - kernel.bank_conflicts)
        text = (
            f"has bank conflicts: an access to shared memory takes {ways:.1f} times the passes that it needs. Pad each "
            "row of the tile by one element, or swizzle its columns."
        )
        flaws.append((4 * kernel.bank_conflicts / traffic, "bank_conflicts", text))
    if local:
        flaws.append((local / traffic, "spills", _spills(resources, f"{local / traffic:.0%} of its traffic")))
    yield from ((cause, text) for share, cause, text in sorted(flaws, reverse=True) if share >= NOTABLE_SHARE)
    busiest = max(kernel.dram_percent, kernel.sm_percent)
    if kernel.occupancy_percent < LOW_OCCUPANCY_PERCENT and busiest < BUSY_PERCENT:
        yield "occupancy", f"has low occupancy, {kernel.occupancy_percent:.0f}%: {_why_few_warps(kernel, gpu)}"
    yield _limit(kernel)


def _limit(kernel: KernelCounters) -> tuple[Cause, str]:
    memory, compute = kernel.dram_percent, kernel.sm_percent
    rates = f"at {memory:.0f}% of the memory's peak and {compute:.0f}% of the SMs'"
    if max(memory, compute) < BUSY_PERCENT:
        return "latency", f"is bound by latency, {rates}. Keep more loads in flight, and synchronise less."
    if memory >= compute:
        advice = "Only moving fewer bytes can help." if memory >= SATURATED_PERCENT else "Try wider loads and stores."
        return "memory", f"is bound by memory bandwidth, {rates}. {advice}"
    return "compute", f"is bound by its instructions, {rates}. Issue fewer, or use the tensor cores for products."


def _why_few_warps(kernel: KernelCounters, gpu: GpuSpecs | None) -> str:
    limits = {
        f"its {kernel.registers:.0f} registers a thread. Cap them with __launch_bounds__": kernel.blocks_by_registers,
        "its shared memory. Use smaller tiles, or more threads for each": kernel.blocks_by_shared_memory,
        f"the limit on blocks. Use more than {kernel.block_threads:.0f} threads in each": kernel.blocks_by_hardware,
    }
    reason, fitting = min(limits.items(), key=lambda limit: limit[1])
    if gpu and kernel.blocks < gpu.multiprocessors * min(fitting, kernel.blocks_by_warps):
        return (
            f"its grid has {kernel.blocks:.0f} blocks of {kernel.block_threads:.0f} threads, for "
            f"{gpu.multiprocessors} SMs. Divide the work among more threads."
        )
    if fitting >= kernel.blocks_by_warps:
        return "more warps would fit, so they end at different times. Give them equal work."
    return f"an SM holds only {fitting:.0f} of its blocks, because of {reason}."


def _by_compiler(kernel: KernelResources | None, gpu: GpuSpecs | None) -> Iterator[tuple[Cause, str]]:
    if kernel and (kernel.spill_bytes or kernel.stack_bytes > MATH_STACK_BYTES):
        yield "spills", _spills(kernel, f"{kernel.stack_bytes} bytes for each thread")
    if kernel and gpu and kernel.registers:
        percent = 100 * gpu.registers_per_multiprocessor / kernel.registers / gpu.max_threads_per_multiprocessor
        if percent < LOW_OCCUPANCY_PERCENT:
            yield "occupancy", f"can reach only {percent:.0f}% occupancy, with {kernel.registers} registers a thread."


def _spills(kernel: KernelResources | None, amount: str) -> str:
    if kernel and not kernel.spill_bytes:
        return f"keeps an array in local memory: {amount}. Index it by constants, in loops that are unrolled."
    return f"spills registers to local memory: {amount}. Keep fewer values alive, or allow it more registers."


def _function(name: str) -> str:
    """Nsight Compute leaves out namespaces and template arguments."""
    return short_name(name).partition("<")[0].rpartition("::")[2]
