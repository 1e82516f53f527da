"""Does for a worker without namespaces what their end would do: when it ends, so does all that it started."""

import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from agent_env.sandbox.isolation import linux, scratch


def keep_worker(cache: Path) -> Path:
    """Continue in a child, with a folder for its scratch folders. This process stays, to clear up after it."""
    root = Path(tempfile.mkdtemp(prefix=scratch.PREFIX, dir=cache))
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    if not (worker := os.fork()):
        # Should the keeper be killed instead, the supervisor clears up.
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGTERM)
        return root
    # Slurm and systemd send this to every process of a job at once.
    signal.signal(signal.SIGTERM, lambda *_: os.kill(worker, signal.SIGTERM))
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    status = os.waitpid(worker, 0)[1]
    _end_orphans()
    scratch.remove(root)
    sys.exit(os.waitstatus_to_exitcode(status))


def _end_orphans() -> None:
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            for pid, group in _children():
                # By its group, which a process can't leave, nor outrun by forking.
                with suppress(ProcessLookupError):
                    os.kill(pid if group == os.getpgrp() else -group, signal.SIGKILL)
            time.sleep(0.005)


def _children() -> list[tuple[int, int]]:
    """Each with its process group. Until a child is waited for, neither number can pass to another process."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            parent, group = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()[1:3]
            if int(parent) == os.getpid():
                found.append((int(name), int(group)))
    return found
