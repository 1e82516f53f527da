"""What a submission prints goes to a pipe, and its process is killed rather than left to end."""

import ctypes
import io
import sys
from contextlib import suppress

LIBC = ctypes.CDLL(None)
BY_LINE, BUFFER_BYTES = 1, 4096


def flush_output() -> None:
    """Python's buffer, and C's, which also gets what a GPU kernel prints."""
    with suppress(Exception):  # the submission may have closed or replaced it
        sys.stdout.flush()
    LIBC.fflush(None)


def print_line_by_line() -> None:
    """So that the lines of Python and of C keep their order, and none is lost in a crash. Never where time counts."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    LIBC.setvbuf(ctypes.c_void_p.in_dll(LIBC, "stdout"), None, BY_LINE, BUFFER_BYTES)
