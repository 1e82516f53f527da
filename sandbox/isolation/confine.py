"""Turns a freshly forked process into a cell. Nothing that it does afterwards can undo this."""

import os
import resource
import signal
import tempfile
from pathlib import Path

from agent_env.records import Limits, Record, Sandbox
from agent_env.sandbox.isolation import landlock, linux, namespaces, seccomp

MAX_OPEN_FILES = 1024


class Walls(Record):
    sandbox: Sandbox
    limits: Limits
    trusted: bool
    """A judge keeps the right to freeze and thaw the runner."""
    gpu: bool
    uid: int | None
    gid: int
    scratch: Path
    readable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    devices: tuple[Path, ...]
    cores: tuple[int, ...]
    niceness: int


def fork_cell(walls: Walls) -> int:
    return namespaces.fork_into_pid_namespace() if walls.sandbox == "local" and not walls.trusted else os.fork()


def confine(walls: Walls) -> None:
    os.setsid()
    os.sched_setaffinity(0, walls.cores)
    os.nice(walls.niceness)
    _limit(resource.RLIMIT_CORE, 0)
    if not walls.trusted:
        # If memory runs out between two looks of the watchdog, the kernel takes this process and not the worker.
        Path("/proc/self/oom_score_adj").write_text("1000")
        _limit(resource.RLIMIT_FSIZE, walls.limits.disk_mb << 20)
        _limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    if walls.sandbox == "none":
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        _raise_walls(walls)


def move_in(walls: Walls) -> None:
    # The folder that is handed out is itself not the cell's, so that nothing can be left in its attributes.
    home = walls.scratch / "work"
    home.mkdir(mode=0o700)
    os.chdir(home)
    os.environ.update(HOME=str(home), TMPDIR=str(home), USER="sandbox")
    tempfile.tempdir = str(home)


def _raise_walls(walls: Walls) -> None:
    writable = [walls.scratch]
    if walls.sandbox == "local":
        namespaces.enter_private_root(walls.readable, walls.hidden, walls.devices, walls.limits.disk_mb)
        writable.append(Path("/dev/shm"))
    if walls.uid is not None:
        linux.prctl(linux.PR_SET_KEEPCAPS, 1)
        os.setgroups([])
        os.setresgid(walls.gid, walls.gid, walls.gid)
        os.setresuid(walls.uid, walls.uid, walls.uid)
        # A change of user leaves /proc/self to root, and the CUDA driver writes there.
        linux.prctl(linux.PR_SET_DUMPABLE, 1)
    elif not walls.trusted:
        # Processes are counted for each user namespace, so one cell's burst can't starve another.
        namespaces.enter_user_namespace()
    linux.keep_only_capabilities(*[linux.CAP_KILL] * walls.trusted)
    if not walls.trusted:
        _limit(resource.RLIMIT_NPROC, walls.limits.processes)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    # A private root holds nothing else, and has a few folders that only lead to these.
    landlock.restrict([Path("/")] if walls.sandbox == "local" else walls.readable, walls.devices, writable)
    seccomp.restrict(walls.trusted, walls.gpu)


def _limit(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))
