"""System calls that no kernel, compiler or reference needs."""

import errno
import fcntl
import signal
import socket

import pyseccomp
from pyseccomp import ERRNO, MASKED_EQ, NE, Arg

from agent_env.sandbox.isolation import linux

OTHER_PROCESSES = ("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_getfd", "kcmp")
NEW_NAMESPACES = ("unshare", "setns", "mount", "umount2", "pivot_root", "chroot", "fsopen", "open_tree", "move_mount")
# These objects outlive the process that made them.
LASTING = ("add_key", "request_key", "keyctl", "shmget", "msgget", "semget", "mq_open")
LARGE_SURFACES = ("bpf", "perf_event_open", "userfaultfd", "io_uring_setup", "fanotify_init", "open_by_handle_at")
SIGNAL_ARGUMENT = {
    "kill": 1,
    "tkill": 1,
    "tgkill": 2,
    "rt_sigqueueinfo": 1,
    "rt_tgsigqueueinfo": 2,
    "pidfd_send_signal": 1,
}
NVIDIA_IOCTL_MASK, NVIDIA_IOCTL_TYPE = 0xFF00, ord("F") << 8
SOCKET_TYPE_MASK = 0xF
# The kernel reads an int, so a test of all 64 bits could be dodged through the upper half.
INT = 0xFFFFFFFF
PRETEND = 0
"""As an error number: the call does nothing, and seems to succeed."""


class Filter:
    """Allows whatever it is not told to refuse."""

    def __init__(self) -> None:
        self._rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)

    def refuse(self, call: str | int, *conditions: Arg, number: int = errno.EPERM) -> None:
        self._rules.add_rule(ERRNO(number), call, *conditions)

    def load(self) -> None:
        self._rules.load()


def restrict(trusted: bool, gpu: bool, chooses_cores: bool = False, connects: bool = False) -> None:
    rules = Filter()
    refuse = rules.refuse
    for name in (*OTHER_PROCESSES, *NEW_NAMESPACES, *LASTING, *LARGE_SURFACES):
        refuse(name)
    refuse("clone", Arg(0, MASKED_EQ, linux.CLONE_NEWUSER, linux.CLONE_NEWUSER))
    refuse("clone3", number=errno.ENOSYS)  # its flags can't be inspected, and libc falls back to clone
    # The CUDA driver opens Unix sockets, but needs none of them to reach anybody.
    refuse("socket", Arg(0, NE, socket.AF_UNIX))
    if not connects:
        refuse("connect", number=errno.ECONNREFUSED)
    for name in ("socket", "socketpair"):
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):
            refuse(name, Arg(1, MASKED_EQ, SOCKET_TYPE_MASK, kind))
    # A process is one process group, frozen and killed as a whole, on the cores that it was given.
    # These pretend to succeed, since ninja and OpenMP give up when they fail.
    for name in ("setsid", "setpgid", *["sched_setaffinity"] * (not chooses_cores)):
        refuse(name, number=PRETEND)
    if not gpu:
        refuse("ioctl", Arg(1, MASKED_EQ, NVIDIA_IOCTL_MASK, NVIDIA_IOCTL_TYPE))
    if not trusted:
        refuse("memfd_create", number=errno.ENOSYS)  # memory that no limit would count
        # Every way to arrange for SIGCONT, with which a frozen runner could compute off the clock.
        for name, index in SIGNAL_ARGUMENT.items():
            refuse(name, Arg(index, MASKED_EQ, INT, signal.SIGCONT))
        refuse("timer_create")
        refuse("fcntl", Arg(1, MASKED_EQ, INT, fcntl.F_SETSIG))
        refuse("prctl", Arg(0, MASKED_EQ, INT, linux.PR_SET_PDEATHSIG))
        refuse("clone", Arg(0, MASKED_EQ, 0xFF, signal.SIGCONT))
    rules.load()
