"""Reads what ptxas says of each kernel."""

import re
import subprocess

from agent_env.records import MAX_KERNEL_NAME_CHARS, MAX_KERNELS, KernelResources

REPORT_FLAG = "-Xptxas=-v"
ENTRY = re.compile(r"Compiling entry function '([^']+)' for 'sm_(\d+)")


def parse_resources(output: str, capability: str) -> tuple[KernelResources, ...]:
    """Of a build for several architectures, the one that a GPU of this capability runs: the newest that it can."""
    _, *parts = ENTRY.split(output)
    targets = [int(target) for target in parts[1::3]]
    runnable = [target for target in targets if target <= int(capability.replace(".", ""))]
    chosen = max(runnable or targets, default=0)
    entries = zip(parts[::3], targets, parts[2::3], strict=True)
    reports = dict([(name, report) for name, target, report in entries if target == chosen][:MAX_KERNELS])
    if not reports:
        return ()
    return tuple(
        KernelResources(
            name=name[:MAX_KERNEL_NAME_CHARS],
            registers=_first(r"Used (\d+) registers", report),
            shared_bytes=_first(r"(\d+) bytes smem", report),
            stack_bytes=_first(r"(\d+) bytes stack frame", report),
            spill_bytes=_first(r"(\d+) bytes spill stores", report),
        )
        for name, report in zip(demangled(list(reports)), reports.values(), strict=False)
    )


def demangled(names: list[str]) -> list[str]:
    return subprocess.run(["c++filt"], input="\n".join(names), capture_output=True, text=True).stdout.splitlines()


def _first(pattern: str, report: str) -> int:
    return int(found[1]) if (found := re.search(pattern, report)) else 0
