"""A runner's answer to the supervisor's question whether it is stuck. See `worker.progress`."""

import mmap
import signal

from agent_env.sandbox.contract.rules import PROGRESS_PAGES, PROGRESS_SIGNAL


def show_progress_when_asked() -> None:
    signal.signal(PROGRESS_SIGNAL, _touch_new_memory)
    signal.siginterrupt(PROGRESS_SIGNAL, False)


def _touch_new_memory(*_: object) -> None:
    # Not a message, since this may interrupt one that is half sent.
    with mmap.mmap(-1, PROGRESS_PAGES * mmap.PAGESIZE) as memory:
        memory[:: mmap.PAGESIZE] = bytes(PROGRESS_PAGES)
