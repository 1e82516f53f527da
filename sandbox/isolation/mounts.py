"""Finds what is mounted inside a folder. Those files are somebody else's."""

import os
import re
from pathlib import Path

MOUNT_POINT = 4


def mounts_under(folder: Path) -> list[Path]:
    """From the kernel's table: a bind mount of the same file system looks like any other folder."""
    inside = os.fsencode(folder.resolve()).rstrip(b"/") + b"/"
    points = (_unescaped(line.split(b" ")[MOUNT_POINT]) for line in _table())
    return [Path(os.fsdecode(point)) for point in points if point.startswith(inside) and point != inside]


def _table() -> list[bytes]:
    return Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]


def _unescaped(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field)
