"""Landlock: limits on files that a process can put on itself, even inside a container."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

from agent_env.sandbox.isolation import linux

# The same numbers on every architecture.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION = PATH_BENEATH = 1
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE = 1, 2, 4, 8, 1 << 14
READ = EXECUTE | READ_FILE | READ_DIR
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
RIGHTS_BY_VERSION = {2: (1 << 14) - 1, 3: (1 << 15) - 1}
SCOPE_SIGNALS = 2
PROC = Path("/proc")


def version() -> int:
    try:
        return linux.call("syscall", CREATE_RULESET, None, 0, ASK_VERSION)
    except OSError:
        return 0


def is_usable() -> bool:
    """Before Linux 5.19, Landlock would forbid moving a file between folders."""
    return version() >= 2


def covers_truncation() -> bool:
    """Since Linux 6.2."""
    return version() >= 3


def scopes_signals() -> bool:
    """Since Linux 6.12."""
    return version() >= 6


def restrict(
    readable: Sequence[Path],
    hidden: Sequence[Path],
    devices: Sequence[Path],
    writable: Sequence[Path],
    *,
    hide_processes: bool = False,
    scope_signals: bool = False,
) -> None:
    """Does nothing unless it `is_usable`. From then on, no process outside can be traced or looked into."""
    if not (handled := RIGHTS_BY_VERSION.get(min(version(), 3))):
        return
    # An older kernel accepts the fields that it doesn't know, as long as they are zero.
    attributes = struct.pack("3Q", handled, 0, SCOPE_SIGNALS * (scope_signals and scopes_signals()))
    ruleset = linux.call("syscall", CREATE_RULESET, attributes, len(attributes), 0)
    # The CUDA driver names its threads through /proc, and fails to start if it can't.
    in_place = [*devices, PROC / "self" if hide_processes else PROC]
    whole, listed = _around(readable, hidden)
    if hide_processes:
        whole += [path for path in PROC.iterdir() if not (path.name.isdigit() or path.is_symlink())]
    for paths, rights in (
        (whole, READ),
        (listed, READ_DIR),
        (in_place, READ | WRITE_FILE | TRUNCATE),
        (writable, handled),
    ):
        for path in paths:
            fd = os.open(path, os.O_PATH)
            allowed = rights & handled & (handled if path.is_dir() else FILE_RIGHTS)
            linux.call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", allowed, fd), 0)
            # A rule holds for an inode, and /proc makes a new one whenever a name has dropped out of the cache.
            if path.parent != PROC:
                os.close(fd)
    linux.call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _around(readable: Sequence[Path], hidden: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The paths that may be read whole, and the folders on the way to a hidden one, which may only be listed.

    A rule can only allow, so everything beside the way needs one of its own.
    """
    on_the_way = {parent for path in hidden for parent in path.parents}
    whole, listed, left = [], [], list({path.resolve() for path in readable})
    while left:
        if (path := left.pop()) in on_the_way:
            listed.append(path)
            # A link's target has a rule of its own if it may be read.
            left += [Path(entry.path) for entry in os.scandir(path) if not entry.is_symlink()]
        elif path not in hidden:
            whole.append(path)
    return whole, listed
