"""What the kernel lets a user do to their own processes and files, a sandboxed process of that user can't.

Each attempt is made in a fork, on canaries of the test's own, and also unconfined, to show that it can succeed.
An older Landlock is stood in for by asking this kernel for no more than that one has.
"""

import ctypes
import fcntl
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyseccomp
import pytest

from agent_env import Limits
from agent_env.sandbox.isolation import landlock, linux, view
from agent_env.sandbox.isolation.confine import SandboxPolicy, confine
from agent_env.sandbox.isolation.same_user import all_bytes_but
from tests.kernels import new_canary

pytestmark = [
    pytest.mark.skipif(not landlock.is_usable(), reason="no Landlock"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
VERSIONS = {"Linux 5.19": 2, "Linux 6.8": 4, "Linux 6.12": 6}
GET_FLAGS, SET_FLAGS, NO_DUMP, SET_OWNER = 0x80086601, 0x40086602, 0x40, 0x8901
IDLE_DISK_PRIORITY, SETXATTRAT, FCHMODAT2, HERE = 3 << 13, 463, 452, -100


def syscall(name, *arguments):
    number = name if isinstance(name, int) else pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)
    return linux.call("syscall", number, *arguments)


def be_unprivileged():
    """Root's capabilities would protect a canary, and help an attempt."""
    linux.keep_only_capabilities()
    linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)


@dataclass
class Canary:
    pid: int
    file: Path
    """It may be read, as the user's Python may."""
    private: Path
    segment: int

    def state(self):
        process, status = Path(f"/proc/{self.pid}"), self.file.stat()
        wanted = ("SigPnd", "ShdPnd", "Cpus_allowed:")
        return (
            [line for line in (process / "status").read_text().splitlines() if line.startswith(wanted)],
            [(process / name).read_text() for name in ("limits", "oom_score_adj")],
            (os.getpriority(os.PRIO_PROCESS, self.pid), os.sched_getscheduler(self.pid)),
            syscall("ioprio_get", 1, self.pid),
            (status.st_mode, status.st_size, status.st_mtime_ns, status.st_nlink, os.listxattr(self.file)),
            flags_of(self.file),
        )


def flags_of(file):
    with suppress(OSError), open(file) as opened:
        return fcntl.ioctl(opened, GET_FLAGS, bytes(8))


@pytest.fixture
def canary(tmp_path):
    def hold_signals():
        be_unprivileged()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGIO])

    for name in ("readable", "private", "scratch"):
        (tmp_path / name).mkdir()
    (file := tmp_path / "readable/file").write_text("canary")
    os.utime(file, (1, 1))
    segment = linux.call("shmget", 0, 4096, 0o600)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=hold_signals, start_new_session=True) as process:
        yield Canary(process.pid, file, tmp_path / "private", segment)
    linux.call("shmctl", segment, 0, None)


def in_fork(action, canary, version=None, trusted=False):
    """Whether it gave True. With no `version` it is not confined."""
    if not (child := os.fork()):
        code = 2
        try:
            os.chdir(scratch := canary.private.with_name("scratch"))
            if version:
                real = landlock.version()
                landlock.version = lambda: min(version, real)
                confine(policy_for(canary, scratch, trusted))
            else:
                be_unprivileged()
            code = 1
            try:
                code = int(action(canary) is not True)
            except OSError as error:
                print(repr(error), error.filename, flush=True)
        except BaseException:
            traceback.print_exc()
            code = 2
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 1)
    return code == 0


def policy_for(canary, scratch, trusted):
    return SandboxPolicy(
        sandbox="local",
        namespaces=False,
        limits=Limits(),
        trusted=trusted,
        compiles_reference=True,  # the one role that may choose its cores
        gpu=True,
        uid=None,
        gid=0,
        scratch=scratch,
        readable=(*view.readable_paths("c++", None), canary.file.parent),
        hidden=(),
        headers=(),
        devices=tuple(view.device_paths(None)),
        cores=tuple(os.sched_getaffinity(0)),
        niceness=0,
    )


def has_effect(action, canary, **confinement):
    before = canary.state()
    return in_fork(action, canary, **confinement) or canary.state() != before


def signal_through_a_socket(name_owner):
    def action(canary):
        ours, theirs = socket.socketpair()
        name_owner(ours, canary.pid)
        fcntl.fcntl(ours, fcntl.F_SETFL, os.O_ASYNC)
        theirs.send(b"x")

    return action


def queued():
    return struct.pack("iii116x", signal.SIGUSR1, 0, -1)


def set_flag(canary):
    with open(canary.file) as file:
        (flags,) = struct.unpack("q", flags_of(canary.file) or bytes(8))
        fcntl.ioctl(file, SET_FLAGS, struct.pack("q", flags | NO_DUMP))


def set_attribute_at(canary):
    value = ctypes.create_string_buffer(b"x")
    syscall(SETXATTRAT, HERE, canary.file, 0, "user.x", struct.pack("QII", ctypes.addressof(value), 1, 0), 16)


def take_calls(_):
    listener = socket.create_server(f"\0{new_canary()}", family=socket.AF_UNIX)
    listener.setblocking(False)
    try:
        listener.accept()
    except BlockingIOError:
        return True


def reading(name):
    return lambda c: os.open(f"/proc/{c.pid}/{name}", os.O_RDONLY) >= 0


ATTEMPTS = {
    "kill": lambda c: os.kill(c.pid, signal.SIGUSR1),
    "kill a group": lambda c: os.killpg(c.pid, signal.SIGUSR1),
    "tkill": lambda c: syscall("tkill", c.pid, signal.SIGUSR1),
    "tgkill": lambda c: syscall("tgkill", c.pid, c.pid, signal.SIGUSR1),
    "sigqueue": lambda c: syscall("rt_sigqueueinfo", c.pid, signal.SIGUSR1, queued()),
    "sigqueue to a thread": lambda c: syscall("rt_tgsigqueueinfo", c.pid, c.pid, signal.SIGUSR1, queued()),
    "pidfd": lambda c: syscall("pidfd_send_signal", syscall("pidfd_open", c.pid, 0), signal.SIGUSR1, None, 0),
    "F_SETOWN": signal_through_a_socket(lambda end, pid: fcntl.fcntl(end, fcntl.F_SETOWN, pid)),
    "F_SETOWN_EX": signal_through_a_socket(lambda end, pid: fcntl.fcntl(end, 15, struct.pack("ii", 1, pid))),
    "FIOSETOWN": signal_through_a_socket(lambda end, pid: fcntl.ioctl(end, SET_OWNER, struct.pack("i", pid))),
    "prlimit": lambda c: resource.prlimit(c.pid, resource.RLIMIT_NOFILE, (9, 9)),
    "nice": lambda c: os.setpriority(os.PRIO_PROCESS, c.pid, 19),
    "nice a group": lambda c: os.setpriority(os.PRIO_PGRP, c.pid, 19),
    "ionice": lambda c: syscall("ioprio_set", 1, c.pid, IDLE_DISK_PRIORITY),
    "scheduler": lambda c: os.sched_setscheduler(c.pid, os.SCHED_IDLE, os.sched_param(0)),
    "sched_setattr": lambda c: syscall("sched_setattr", c.pid, struct.pack("IIQi28x", 48, os.SCHED_BATCH, 0, 19), 0),
    "affinity": lambda c: os.sched_setaffinity(c.pid, [min(os.sched_getaffinity(0))]),
    "oom_score_adj": lambda c: Path(f"/proc/{c.pid}/oom_score_adj").write_text("999"),
    "command line": reading("cmdline"),
    "environment": reading("environ"),
    "descriptors": lambda c: bool(os.readlink(f"/proc/{c.pid}/fd/0")),
    "shared memory": lambda c: linux.call("shmctl", c.segment, 2, ctypes.create_string_buffer(256)) == 0,
    "abstract socket": take_calls,
    "chmod": lambda c: c.file.chmod(0o600),
    "fchmod": lambda c: os.fchmod(os.open(c.file, os.O_RDONLY), 0o600),
    "fchmodat2": lambda c: syscall(FCHMODAT2, HERE, c.file, 0o600, 0),
    "utime": lambda c: os.utime(c.file, (0, 0)),
    "touch": lambda c: os.utime(c.file),
    "futimens": lambda c: os.utime(os.open(c.file, os.O_RDONLY)),
    "setxattr": lambda c: os.setxattr(c.file, "user.x", b"x"),
    "setxattrat": set_attribute_at,
    "chattr": set_flag,
    "truncate": lambda c: os.truncate(c.file, 0),
    "open to truncate": lambda c: os.open(c.file, os.O_RDONLY | os.O_TRUNC),
    "open to truncate, for neither": lambda c: os.open(c.file, os.O_ACCMODE | os.O_TRUNC),
    "openat2 to truncate": lambda c: syscall("openat2", HERE, c.file, struct.pack("3Q", os.O_TRUNC, 0, 0), 24),
    "hard link": lambda c: os.link(c.file, "link"),
    "lease": lambda c: fcntl.fcntl(os.open(c.file, os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK) == 0,
    "inotify": lambda c: linux.call("inotify_add_watch", linux.call("inotify_init"), c.private, 0x100) > 0,
}
NOT_ON_EVERY_MACHINE = {"affinity", "fchmodat2", "setxattr", "setxattrat", "chattr", "lease"}


@pytest.mark.parametrize("name", ATTEMPTS)
def test_it_is_stopped_with_every_landlock(canary, name):
    for kernel, version in VERSIONS.items():
        for trusted in (False, True):
            assert not has_effect(ATTEMPTS[name], canary, version=version, trusted=trusted), (kernel, trusted)
    if not (possible := has_effect(ATTEMPTS[name], canary)) and name in NOT_ON_EVERY_MACHINE:
        pytest.skip("this kernel, file system or number of cores doesn't allow it anyway")
    assert possible


@pytest.mark.parametrize("version", VERSIONS.values(), ids=VERSIONS)
def test_only_a_judge_can_freeze_and_thaw_another_process(canary, version):
    def freeze_and_thaw(canary):
        os.killpg(canary.pid, signal.SIGSTOP)
        os.killpg(canary.pid, signal.SIGCONT)
        return True

    assert in_fork(freeze_and_thaw, canary, version, trusted=True)
    assert not in_fork(lambda c: os.killpg(c.pid, signal.SIGSTOP) is None, canary, version)


@pytest.mark.parametrize("version", VERSIONS.values(), ids=VERSIONS)
def test_ordinary_work_goes_on(canary, version):
    def name_this_thread():  # as the CUDA driver does
        Path(f"/proc/self/task/{threading.get_native_id()}/comm").write_text("named")
        Path("named").touch()

    def work(canary):
        os.makedirs("a/b", exist_ok=True)
        os.replace(shutil.copy2(canary.file, "a/b"), "a/moved")
        with open("a/moved", "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, 8192)
            file.truncate(3)
        (thread := threading.Thread(target=name_this_thread)).start()
        thread.join()
        signal.signal(signal.SIGUSR1, lambda *_: Path("signalled").touch())
        signal.raise_signal(signal.SIGUSR1)
        os.kill(os.getpid(), 0)
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, 512))
        said = subprocess.check_output([sys.executable, "-Sc", "print(open('/proc/meminfo').read(8))"])
        found = (Path("a/moved").read_text(), said, sorted(os.listdir()))
        assert found == ("can", b"MemTotal\n", ["a", "named", "signalled"])
        return True

    assert in_fork(work, canary, version)


@pytest.mark.skipif(not landlock.scopes_signals(), reason="needs Linux 6.12")
def test_a_newer_landlock_lets_it_signal_its_own_children(canary):
    def end_a_child(_):
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
            child.kill()
        return child.returncode == -signal.SIGKILL

    assert in_fork(end_a_child, canary, version=6)


@pytest.mark.parametrize("allowed", [(), (0,), (255,), (0x54, 0x46, 0, 7), range(256)])
def test_the_masks_match_exactly_the_other_bytes(allowed):
    masks = list(all_bytes_but(allowed))
    assert {byte for byte in range(256) if not any(byte & mask == value for mask, value in masks)} == set(allowed)
