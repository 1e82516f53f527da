"""Reads what ptxas says of each kernel."""

import re
import subprocess

from agent_env.records import MAX_KERNEL_NAME_CHARS, MAX_KERNELS, KernelResources

REPORT_FLAG = "-Xptxas=-v"
ENTRY = re.compile(r"Compiling entry function '([^']+)'")


def parse_resources(output: str) -> tuple[KernelResources, ...]:
    _, *parts = ENTRY.split(output)
    reports = dict(zip(parts[: 2 * MAX_KERNELS : 2], parts[1::2], strict=False))
    if not reports:
        return ()
    names = subprocess.run(["c++filt"], input="\n".join(reports), capture_output=True, text=True).stdout.splitlines()
    return tuple(
        KernelResources(
            name=name[:MAX_KERNEL_NAME_CHARS],
            registers=_first(r"Used (\d+) registers", report),
            shared_bytes=_first(r"(\d+) bytes smem", report),
            stack_bytes=_first(r"(\d+) bytes stack frame", report),
            spill_bytes=_first(r"(\d+) bytes spill stores", report),
        )
        for name, report in zip(names, reports.values(), strict=False)
    )


def _first(pattern: str, report: str) -> int:
    return int(found[1]) if (found := re.search(pattern, report)) else 0
