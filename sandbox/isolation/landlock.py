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


def version() -> int:
    try:
        return linux.call("syscall", CREATE_RULESET, None, 0, ASK_VERSION)
    except OSError:
        return 0


def restrict(readable: Sequence[Path], devices: Sequence[Path], writable: Sequence[Path]) -> None:
    """Does nothing before Linux 5.19, whose Landlock would forbid moving a file between folders."""
    if not (handled := RIGHTS_BY_VERSION.get(min(version(), 3))):
        return
    ruleset = linux.call("syscall", CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    # The CUDA driver names its threads through /proc, and fails to start if it can't.
    in_place = [*devices, Path("/proc")]
    for paths, rights in ((readable, READ), (in_place, READ | WRITE_FILE | TRUNCATE), (writable, handled)):
        for path in paths:
            fd = os.open(path, os.O_PATH)
            allowed = rights & handled & (handled if path.is_dir() else FILE_RIGHTS)
            linux.call("syscall", ADD_RULE, ruleset, PATH_BENEATH, struct.pack("=Qi", allowed, fd), 0)
            os.close(fd)
    linux.call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
