"""A second seccomp filter, for a process that shares its user and its namespaces with the caller.

The kernel lets a user do much to their own processes and files. Landlock stops reading and writing files, and whatever
needs the right to trace: another's memory, environment and descriptors. This stops the rest.
"""

import errno
import fcntl
import os
import signal
from collections.abc import Collection, Iterator

from pyseccomp import EQ, GT, LT, MASKED_EQ, NE, Arg

from agent_env.sandbox.isolation import landlock
from agent_env.sandbox.isolation.seccomp import INT, PRETEND, Filter

MODES_AND_OWNERS = ("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat")
TIMES = ("utime", "utimes", "futimesat")
ATTRIBUTES = tuple(f"{how}{what}xattr" for how in ("", "l", "f") for what in ("get", "list", "set", "remove"))
# These take an object's number or name, so they need none of the calls that make one.
OTHERS_IPC = ("shmat", "shmctl", "msgsnd", "msgrcv", "msgctl", "semop", "semtimedop", "semctl", "mq_unlink")
SCHEDULING = ("sched_setparam", "sched_setscheduler", "sched_setattr", "sched_setaffinity")
# The same numbers on every architecture. An older libseccomp has no names for them.
FCHMODAT2, SINCE_LINUX_6_13 = 452, range(463, 512)
F_SETOWN_EX, IOPRIO_WHO_PROCESS = 15, 1
# Of terminals and pipes, of NVIDIA's driver, and the two of its unified memory, whose requests are plain numbers.
IOCTL_TYPES = (ord("T"), ord("F"), 0x00, 0x07)


def restrict(trusted: bool) -> None:
    rules = Filter()
    _keep_off_processes(rules)
    if trusted or not landlock.scopes_signals():
        _keep_signals_in(rules, trusted)
    _keep_off_files(rules)
    # An abstract socket's name is open to the whole machine, and a program of the user's might call on it.
    for name in ("accept", "accept4", *OTHERS_IPC):
        rules.refuse(name)
    # Nobody has looked at what later calls can do. The first of them set attributes of files.
    for number in SINCE_LINUX_6_13:
        rules.refuse(number, number=errno.ENOSYS)
    rules.load()


def _keep_off_processes(rules: Filter) -> None:
    """Only 0, the caller, is sure to be its own. A library that names one of its threads is told that it worked."""
    rules.refuse("prlimit64", Arg(0, NE, 0))
    for name in SCHEDULING:
        rules.refuse(name, Arg(0, NE, 0), number=PRETEND)
    for name, one_process in (("setpriority", os.PRIO_PROCESS), ("ioprio_set", IOPRIO_WHO_PROCESS)):
        rules.refuse(name, Arg(0, NE, one_process), number=PRETEND)
        rules.refuse(name, Arg(1, NE, 0), number=PRETEND)


def _keep_signals_in(rules: Filter, trusted: bool) -> None:
    """A filter can't tell a descendant from a stranger, so the first process is the only one that can be signalled."""
    another = Arg(0, NE, os.getpid())
    for name in ("tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "tkill"):
        rules.refuse(name, another)
    rules.refuse("pidfd_send_signal")
    # A descriptor's owner is sent SIGIO.
    for command in (fcntl.F_SETOWN, F_SETOWN_EX):
        rules.refuse("fcntl", Arg(1, MASKED_EQ, INT, command))
    if not trusted:
        rules.refuse("kill", another)
        return
    # A judge freezes and thaws runners, whose numbers are not known yet. The two signals are neighbours.
    rules.refuse("kill", another, Arg(1, LT, signal.SIGCONT))
    rules.refuse("kill", another, Arg(1, GT, signal.SIGSTOP))
    rules.refuse("kill", Arg(0, MASKED_EQ, INT, INT))  # -1 is every process of the user


def _keep_off_files(rules: Filter) -> None:
    # A filter can't see which file is meant. These pretend to succeed, since copying a file uses them.
    for call in (*MODES_AND_OWNERS, FCHMODAT2, *TIMES):
        rules.refuse(call, number=PRETEND)
    rules.refuse("utimensat", Arg(1, EQ, 0), number=PRETEND)
    rules.refuse("utimensat", Arg(1, NE, 0), Arg(2, NE, 0), number=PRETEND)
    # This is `Path.touch`, which makes the file only if the call fails.
    rules.refuse("utimensat", Arg(1, NE, 0), Arg(2, EQ, 0), number=errno.EACCES)
    # fallocate would fill a disk faster than the watchdog looks.
    for name in (*ATTRIBUTES, "fallocate"):
        rules.refuse(name, number=errno.EOPNOTSUPP)
    rules.refuse("inotify_add_watch")  # it tells the names in any folder
    rules.refuse("fcntl", Arg(1, MASKED_EQ, INT, fcntl.F_SETLEASE))  # it holds up others who open the file
    # File systems let an owner change flags, and more, through a descriptor that is open for reading.
    for mask, value in all_bytes_but(IOCTL_TYPES):
        rules.refuse("ioctl", Arg(1, MASKED_EQ, mask << 8, value << 8), number=errno.ENOTTY)
    if not landlock.covers_truncation():
        rules.refuse("truncate")
        rules.refuse("openat2", number=errno.ENOSYS)  # its flags can't be inspected
        for name, flags in (("open", 1), ("openat", 2)):
            for not_writing in (os.O_RDONLY, os.O_ACCMODE):
                truncates = Arg(flags, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, not_writing | os.O_TRUNC)
                rules.refuse(name, truncates, number=errno.EACCES)


def all_bytes_but(allowed: Collection[int], mask: int = 0, value: int = 0) -> Iterator[tuple[int, int]]:
    """As a few masks with their values. A rule can compare an argument only once."""
    if not any(each & mask == value for each in allowed):
        yield mask, value
    elif mask != 0xFF:
        bit = 0x80 >> mask.bit_count()
        for half in (value, value | bit):
            yield from all_bytes_but(allowed, mask | bit, half)
