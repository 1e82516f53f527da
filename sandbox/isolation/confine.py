"""Confines a freshly forked process. Nothing that it does afterwards can undo this."""

import os
import resource
import signal
import tempfile
from pathlib import Path

from agent_env.records import Limits, Record, Sandbox
from agent_env.sandbox.isolation import landlock, linux, namespaces, same_user, seccomp

MAX_OPEN_FILES = 1024


class SandboxPolicy(Record):
    sandbox: Sandbox
    namespaces: bool
    limits: Limits
    trusted: bool
    """A judge keeps the right to freeze and thaw the runner."""
    compiles_reference: bool = False
    """It never holds a submission, and may move a thread to other cores."""
    connects_to_itself: bool = False
    """NVIDIA's tools reach their target by an abstract socket. Granted only in a network namespace of its own."""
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

    @property
    def shares_user(self) -> bool:
        """Whether only Landlock and seccomp stand between it and the caller."""
        return self.sandbox != "none" and not self.namespaces and self.uid is None


def fork_process(policy: SandboxPolicy) -> int:
    return namespaces.fork_into_pid_namespace() if policy.namespaces and not policy.trusted else os.fork()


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
    if policy.sandbox == "none" or policy.shares_user:
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    if policy.shares_user:
        _apply_as_the_same_user(policy)
    elif policy.sandbox != "none":
        _apply(policy)


def enter_scratch(policy: SandboxPolicy) -> None:
    # The folder that is handed out is itself not the process's, so that nothing can be left in its attributes.
    home = policy.scratch / "work"
    home.mkdir(mode=0o700)
    os.chdir(home)
    # Triton, like tempfile, was imported under another home.
    os.environ.update(HOME=str(home), TRITON_HOME=str(home), TMPDIR=str(home), USER="sandbox")
    tempfile.tempdir = str(home)


def _apply(policy: SandboxPolicy) -> None:
    writable = [policy.scratch]
    if policy.namespaces:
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
    if policy.namespaces:
        landlock.restrict([Path("/")], (), policy.devices, writable)
    else:
        landlock.restrict([*policy.readable, *policy.headers], policy.hidden, policy.devices, writable)
    connects = policy.connects_to_itself and policy.namespaces
    seccomp.restrict(policy.trusted, policy.gpu, policy.compiles_reference, connects)


def _apply_as_the_same_user(policy: SandboxPolicy) -> None:
    """RLIMIT_NPROC would count all of the user's processes, so that limit is left to the watchdog."""
    if not landlock.is_usable():
        raise OSError("Landlock is missing")
    linux.keep_only_capabilities()
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
    landlock.restrict(
        [*policy.readable, *policy.headers],
        policy.hidden,
        policy.devices,
        [policy.scratch],
        hide_processes=True,
        scope_signals=not policy.trusted,
    )
    seccomp.restrict(policy.trusted, policy.gpu, policy.compiles_reference)
    same_user.restrict(policy.trusted)


def _limit(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))
