"""Enforces the limits that the kernel can't put on a group of processes without cgroups."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

STATUS_FIELD = re.compile(rb"^(NSpgid|RssAnon|RssShmem|Threads):\s+(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class Usage:
    memory_kb: Counter[int]
    threads: Counter[int]


def usage_by_group() -> Usage:
    """An address-space limit won't do: CUDA reserves hundreds of gigabytes that it never uses."""
    usage = Usage(Counter(), Counter())
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            # A process whose first thread has ended shows no memory of its own, so ask one that lives.
            thread = max(os.listdir(f"/proc/{name}/task"), key=lambda each: each != name)
            fields = dict(STATUS_FIELD.findall(Path(f"/proc/{name}/task/{thread}/status").read_bytes()))
        except (OSError, ValueError):
            continue
        group = int(fields.get(b"NSpgid", 0))
        usage.memory_kb[group] += int(fields.get(b"RssAnon", 0)) + int(fields.get(b"RssShmem", 0))
        usage.threads[group] += int(fields.get(b"Threads", 0))
    return usage
