"""Tells the machine's other workers whether this one is timing or building, and finds out the same of them.

Each of the two is a shared lock on one byte of the CPU's lock file. Such locks are independent of `flock`, can be
looked at without being taken, and end with the worker.
"""

import fcntl
import os
import struct
from enum import IntEnum

# struct flock: the type, whence, start, length and pid.
RANGE_LOCK = struct.Struct("hhqqi4x")


class Activity(IntEnum):
    TIMING = 0
    BUILDING = 1


class Neighbours:
    def __init__(self, lock_fd: int) -> None:
        self._fd = lock_fd

    def announce(self, activity: Activity, on: bool) -> None:
        self._call(fcntl.F_OFD_SETLK, fcntl.F_RDLCK if on else fcntl.F_UNLCK, activity)

    def are(self, activity: Activity) -> bool:
        return self._call(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, activity) != fcntl.F_UNLCK

    def _call(self, command: int, kind: int, byte: int) -> int:
        answer = fcntl.fcntl(self._fd, command, RANGE_LOCK.pack(kind, os.SEEK_SET, byte, 1, 0))
        return int(RANGE_LOCK.unpack(answer)[0])
