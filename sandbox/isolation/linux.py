"""The system calls that Python 3.11 doesn't wrap."""

import ctypes
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyseccomp

CLONE_NEWNS, CLONE_NEWIPC, CLONE_NEWUSER = 0x20000, 0x8000000, 0x10000000
CLONE_NEWPID, CLONE_NEWNET, CLONE_NEWUTS = 0x20000000, 0x40000000, 0x4000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 1, 2, 4, 8, 32
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000
MNT_DETACH = 2
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_KEEPCAPS, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 8, 36, 38
PR_SET_TIMERSLACK = 29
SHORTEST_SLICE_NS = 100_000
CAP_KILL = 5
CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: Any) -> int:
    converted = [
        ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str | Path) else a
        for a in arguments
    ]
    result: int = getattr(_libc, name)(*converted)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def mount(source: str | Path | None, target: str | Path, kind: str | None, flags: int, data: str | None = None) -> None:
    try:
        call("mount", source, target, kind, flags, data)
    except OSError as error:
        raise OSError(error.errno, f"mount {target}: {os.strerror(error.errno or 0)}") from None


def keep_only_capabilities(*capabilities: int) -> None:
    mask = sum(1 << capability for capability in capabilities)
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION_3, 0))
    call("capset", header, struct.pack("6I", mask, mask, 0, 0, 0, 0))


def wake_promptly() -> None:
    """For this thread: its sleeps end on time, and since Linux 6.12 it then goes before threads that only compute."""
    prctl(PR_SET_TIMERSLACK, 1)
    attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, os.nice(0), 0, SHORTEST_SLICE_NS, 0, 0)
    with suppress(OSError):
        call("syscall", pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "sched_setattr"), 0, attributes, 0)
