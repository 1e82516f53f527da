"""Notices a file system with no locks, such as Lustre without its option `flock`. SQLite only says "disk I/O error"."""

import errno
import fcntl
import tempfile
from pathlib import Path

UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
NO_LOCKS = "its file system has no file locks"
MOUNT_ADVICE = "have it mounted with them (on Lustre, `mount -t lustre -o flock`)"


def lacks_locks(folder: Path) -> bool:
    """False too if the folder can't be written to, which is another fault."""
    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in UNSUPPORTED
    return False
