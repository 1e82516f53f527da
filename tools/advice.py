"""Advice in words: where a correct kernel's time goes, and what limits it. Pure."""

import re

from agent_env.records import Advice, Device, KernelResources
from agent_env.tools.units import format_time

SHOWN_KERNELS, SHOWN_NAME_CHARS = 6, 70
PROFILED = {"cuda": "On the GPU", "cpu": "PyTorch's operators"}


def describe_advice(advice: Advice, device: Device) -> list[str]:
    compiled = list(dict.fromkeys(advice.resources))
    rows = []
    for kernel in advice.times:
        facts = [f"{format_time(kernel.call_us)} in {_launches(kernel.launches)}"]
        # An autotuner compiles many of one name, and which of them ran is not known.
        if len(named := [each for each in compiled if _spelling(each.name) == _spelling(kernel.name)]) == 1:
            facts.append(describe_resources(named[0]))
        rows.append(f"- {short_name(kernel.name)}: {'; '.join(facts)}")
    # With no profile, all that was compiled. With one, the rest are instances of templates that never ran.
    rows = rows or [f"- {short_name(each.name)}: {describe_resources(each)}" for each in compiled]
    lines = rows[:SHOWN_KERNELS] + [f"- and {len(rows) - SHOWN_KERNELS} more"] * (len(rows) > SHOWN_KERNELS)
    if advice.times:
        launches, busy_us = sum(k.launches for k in advice.times), sum(k.call_us for k in advice.times)
        lines.insert(0, f"{PROFILED[device]} in one call: {_launches(launches)}, {format_time(busy_us)} in all.")
    elif rows:
        lines.insert(0, "Compiled kernels:")
    if advice.bytes_moved is not None:
        share = "" if advice.bandwidth_share is None else f", {advice.bandwidth_share:.1%} of the GPU's bandwidth"
        lines.append(f"A call's inputs, parameters and outputs are {advice.bytes_moved / 1e6:,.2f} MB{share}.")
    return lines


def describe_resources(kernel: KernelResources) -> str:
    # That leaves out what a CUDA launch asks for. Triton's compiler decides on its dynamic shared memory itself.
    facts = [f"{kernel.registers} registers", f"{kernel.shared_bytes} bytes of shared memory as compiled"]
    facts += [f"{kernel.stack_bytes} bytes of stack"] * bool(kernel.stack_bytes)
    return ", ".join([*facts, f"{kernel.spill_bytes} bytes spilled" if kernel.spill_bytes else "no spills"])


def _launches(count: float) -> str:
    return f"{round(count, 2):g} launch{'es' * (count != 1)}"


def _spelling(name: str) -> str:
    """Two demanglers may differ in their spaces."""
    return "".join(name.split())


def short_name(name: str) -> str:
    name = " ".join(name.replace("(anonymous namespace)::", "").removeprefix("void ").split())
    # Only the parameters go. "Memcpy DtoD (Device -> Device)" keeps its brackets.
    name = re.sub(r"(?<=\S)\(.*", "", name)
    return name if len(name) <= SHOWN_NAME_CHARS else f"{name[:SHOWN_NAME_CHARS]}..."
