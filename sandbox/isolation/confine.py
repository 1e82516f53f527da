"""Confines a freshly forked process. Nothing that it does afterwards can undo this."""

import os
import resource
import signal
import tempfile
from pathlib import Path

from agent_env.records import Limits, Record, Sandbox
from agent_env.sandbox.isolation import landlock, linux, namespaces, seccomp

MAX_OPEN_FILES = 1024


class SandboxPolicy(Record):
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
    headers: tuple[Path, ...]
    devices: tuple[Path, ...]
    cores: tuple[int, ...]
    niceness: int


def fork_process(policy: SandboxPolicy) -> int:
    return namespaces.fork_into_pid_namespace() if policy.sandbox == "local" and not policy.trusted else os.fork()


def confine(policy: SandboxPolicy) -> None:
    os.setsid()
    os.sched_setaffinity(0, policy.cores)
    os.nice(policy.niceness)
    _limit(resource.RLIMIT_CORE, 0)
    if not policy.trusted:
        # If memory runs out between two looks of the watchdog, the kernel takes this process and not the worker.
        Path("/proc/self/oom_score_adj").write_text("1000")
        _limit(resource.RLIMIT_FSIZE, policy.limits.disk_mb << 20)
        _limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    if policy.sandbox == "none":
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    else:
        _apply(policy)


def enter_scratch(policy: SandboxPolicy) -> None:
    # The folder that is handed out is itself not the process's, so that nothing can be left in its attributes.
    home = policy.scratch / "work"
    home.mkdir(mode=0o700)
    os.chdir(home)
    os.environ.update(HOME=str(home), TMPDIR=str(home), USER="sandbox")
    tempfile.tempdir = str(home)


def _apply(policy: SandboxPolicy) -> None:
    writable = [policy.scratch]
    if policy.sandbox == "local":
        namespaces.enter_private_root(
            policy.readable, policy.hidden, policy.headers, policy.devices, policy.limits.disk_mb
        )
        writable.append(Path("/dev/shm"))
    if policy.uid is not None:
        linux.prctl(linux.PR_SET_KEEPCAPS, 1)
        os.setgroups([])
        os.setresgid(policy.gid, policy.gid, policy.gid)
        os.setresuid(policy.uid, policy.uid, policy.uid)
        # A change of user leaves /proc/self to root, and the CUDA driver writes there.
        linux.prctl(linux.PR_SET_DUMPABLE, 1)
    elif not policy.trusted:
        # Processes are counted for each user namespace, so one process's burst can't starve another.
        namespaces.enter_user_namespace()
    linux.keep_only_capabilities(*[linux.CAP_KILL] * policy.trusted)
    if not policy.trusted:
        _limit(resource.RLIMIT_NPROC, policy.limits.processes)
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    # A private root holds nothing else, and has a few folders that only lead to these.
    readable = [Path("/")] if policy.sandbox == "local" else [*policy.readable, *policy.headers]
    landlock.restrict(readable, policy.devices, writable)
    seccomp.restrict(policy.trusted, policy.gpu)


def _limit(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))
