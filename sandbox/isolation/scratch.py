"""Scratch folders that outlast their process, and so must be measured and wiped from outside."""

import os
import stat
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_env.errors import SetupError
from agent_env.sandbox.contract.slots import MAX_SCRATCH_FILES
from agent_env.sandbox.isolation import landlock
from agent_env.sandbox.isolation.mounts import mounts_under

PREFIX = ".scratch-"
MAX_DEPTH = 100
BLOCK_BYTES = 512
# Neither command follows a link that it finds, and both cope with any depth.
WIPE = 'find "$0" -mindepth 1 -maxdepth 1 -type d -exec chmod -R u+rwx -- {} + ; exec find "$0" -mindepth 1 -delete'


class TooManyFiles(Exception):
    pass


def clear_of_mounts(folder: Path) -> Path:
    """This folder, or a new one in it if something is mounted there, as NVIDIA's hook does with /tmp/nvidia-mps.

    Landlock can only allow a folder together with all that lies beneath it.
    """
    if not (mounts := mounts_under(folder)):
        return folder
    inner = folder / ".scratch"
    if not landlock.is_usable() or any(mount.is_relative_to(inner) for mount in mounts):
        raise SetupError(
            f"{mounts[0]} is mounted into a scratch folder, and submissions can't be kept from writing to it. "
            "Remove that folder from the host, or use a kernel with Landlock (Linux 5.19 or later)."
        )
    inner.mkdir(exist_ok=True)
    inner.chmod(0o1777)  # the folder around it admits one group only
    return inner


def wipe(folder: Path, user: int | None = None, group: int | None = None) -> bool:
    """Whether it is now empty. One with a mount in it is left as it is.

    As the user who filled it, so that a container needs no capability to override permissions.
    """
    if mounts_under(folder):
        return False
    as_user: dict[str, Any] = {} if user is None else {"user": user, "group": group, "extra_groups": []}
    return not subprocess.run(["sh", "-c", WIPE, folder], capture_output=True, **as_user).returncode


def remove(folder: Path) -> None:
    # Wiping reports a failure if another thread deletes a file first, though the folder is then empty.
    wipe(folder)
    with suppress(OSError):
        folder.rmdir()


def bytes_in(folder: Path) -> int:
    """While its process may be changing it. Raises `TooManyFiles`."""
    total = files = 0

    def visit(name: str | Path, parent: int | None, depth: int) -> None:
        nonlocal total, files
        fd = _open_folder(name, parent)
        try:
            with os.scandir(fd) as entries:
                for entry in entries:
                    if (files := files + 1) > MAX_SCRATCH_FILES or depth > MAX_DEPTH:
                        raise TooManyFiles
                    with suppress(OSError):
                        status = entry.stat(follow_symlinks=False)
                        total += status.st_blocks * BLOCK_BYTES // max(1, status.st_nlink)
                        if stat.S_ISDIR(status.st_mode):
                            visit(entry.name, fd, depth + 1)
        finally:
            os.close(fd)

    with suppress(OSError):
        visit(folder, None, 0)
    return total


def _open_folder(name: str | Path, parent: int | None) -> int:
    """Even one that was made unreadable. Through a descriptor, since its name could be given to a link meanwhile."""
    handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        if ~os.fstat(handle).st_mode & (stat.S_IRUSR | stat.S_IXUSR):
            os.chmod(f"/proc/self/fd/{handle}", stat.S_IRWXU)
        return os.open(".", os.O_RDONLY, dir_fd=handle)
    finally:
        os.close(handle)
