"""Enforces the limits that the kernel can't put on a group of processes without cgroups."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agent_env.records import Limits
from agent_env.sandbox.contract.slots import MAX_SCRATCH_FILES
from agent_env.sandbox.isolation import scratch

FIELD = re.compile(rb"^(\w+):\s+(\d+)", re.MULTILINE)
# An honest process can't be read either, for a moment, while its threads end one by one.
MAX_BLIND_LOOKS = 20


@dataclass
class Usage:
    memory_kb: int = 0
    threads: int = 0
    living: dict[int, Path] = field(default_factory=dict)
    """For each process, the folder in /proc of one of its threads that lives."""


def usage_by_group(groups: Collection[int]) -> dict[int, Usage]:
    """An address-space limit won't do: CUDA reserves hundreds of gigabytes that it never uses."""
    usages = {group: Usage() for group in groups}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError, ValueError):
            if usage := usages.get(os.getpgid(pid)):
                # A process whose first thread has ended shows no memory of its own, so ask one that lives.
                thread = max(Path(f"/proc/{pid}/task").iterdir(), key=lambda each: each.name != str(pid))
                status = _fields(thread / "status")
                usage.memory_kb += memory_kb(status)
                usage.threads += status.get(b"Threads", 0)
                usage.living[pid] = thread
    return usages


def memory_kb(status: dict[bytes, int]) -> int:
    """gVisor gives only the whole, which counts mapped libraries too."""
    if b"RssAnon" not in status:
        return status.get(b"VmRSS", 0)
    return status[b"RssAnon"] + status.get(b"RssShmem", 0)


def excess(usage: Usage, limits: Limits) -> str | None:
    if usage.memory_kb > limits.memory_mb << 10:
        return f"used more than {limits.memory_mb} MB of host memory"
    if usage.threads > limits.processes:
        return f"started more than {limits.processes} processes and threads"
    return None


class DiskWatch:
    """For a scratch folder that is no file system of its own."""

    def __init__(self, folder: Path, limit_mb: int) -> None:
        self._folder, self._limit_mb, self._blind_looks = folder, limit_mb, 0

    def excess(self, usage: Usage) -> str | None:
        try:
            used = scratch.bytes_in(self._folder)
        except scratch.TooManyFiles:
            return f"made more than {MAX_SCRATCH_FILES} files, or folders more than {scratch.MAX_DEPTH} deep"
        try:
            # A file that is deleted while it is open or mapped is in no folder, and still takes its room.
            used += _deleted_bytes(usage.living.values(), self._folder)
            used = max(used, sum(_written_bytes(*each) for each in usage.living.items()))
            self._blind_looks = 0
        except PermissionError:
            self._blind_looks += 1
        if self._blind_looks > MAX_BLIND_LOOKS:
            return "hid how much it writes to disk"
        return f"wrote more than {self._limit_mb} MB to disk" if used > self._limit_mb << 20 else None


def _deleted_bytes(threads: Iterable[Path], folder: Path) -> int:
    """Of the open files on this folder's file system."""
    sizes = {}
    for thread in threads:
        with suppress(OSError):
            device = folder.stat().st_dev
            for descriptor in (thread / "fd").iterdir():
                with suppress(OSError):
                    if (status := descriptor.stat()).st_dev == device and not status.st_nlink:
                        sizes[status.st_ino] = status.st_blocks * scratch.BLOCK_BYTES
    return sum(sizes.values())


def _written_bytes(pid: int, thread: Path) -> int:
    """With its threads, and the children that it has waited for. Linux counts nothing that goes to tmpfs."""
    try:
        counts = _fields(Path(f"/proc/{pid}/io"))
    except (FileNotFoundError, ProcessLookupError):
        return 0
    except PermissionError:
        # The files of one that has ended belong to root.
        with suppress(FileNotFoundError, ProcessLookupError):
            if b"VmSize" in _fields(thread / "status"):
                raise
        return 0
    return counts.get(b"write_bytes", 0) - counts.get(b"cancelled_write_bytes", 0)


def _fields(file: Path) -> dict[bytes, int]:
    return {name: int(number) for name, number in FIELD.findall(file.read_bytes())}
