"""The `local` sandbox: namespaces around the worker, and a private root for each process."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from agent_env.sandbox.contract.slots import MAX_SCRATCH_FILES
from agent_env.sandbox.isolation import linux
from agent_env.sandbox.isolation.mounts import mounts_under

SCRATCH = Path("/tmp")
WORKER_NAMESPACES = linux.CLONE_NEWNS | linux.CLONE_NEWPID | linux.CLONE_NEWNET | linux.CLONE_NEWIPC
LOCKED_MOUNT_FLAGS = {os.ST_NODEV: linux.MS_NODEV, os.ST_NOEXEC: linux.MS_NOEXEC}


def enclose_worker(last_uid: int) -> bool:
    """Continue as process 1 of new namespaces, so that when the worker ends the kernel ends all that it started.

    Returns whether processes can have users of their own, which takes a real root.
    """
    own_users = _can_become(last_uid)
    if not own_users:
        enter_user_namespace()
    linux.call("unshare", WORKER_NAMESPACES)
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
    linux.mount(None, "/", None, linux.MS_REC | linux.MS_PRIVATE)
    _mount_proc(Path("/proc"))
    return own_users


def rehearse(last_uid: int) -> None:
    """Takes each kind of step that a worker and its processes will. Nothing is left of this process's view after it."""
    own_users = enclose_worker(last_uid)
    enter_private_root([Path("/etc")], (), (), (), disk_mb=1)
    if not own_users:
        enter_user_namespace()


def _can_become(uid: int) -> bool:
    if not (child := os.fork()):
        try:
            linux.call("unshare", linux.CLONE_NEWNS)
            os.setuid(uid)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def enter_user_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    linux.call("unshare", linux.CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


def fork_into_pid_namespace() -> int:
    """Like `os.fork`, but the child is process 1 and can name no process outside its own descendants."""
    own = os.open("/proc/self/ns/pid", os.O_RDONLY)
    linux.call("unshare", linux.CLONE_NEWPID)
    child = -1
    try:
        child = os.fork()
    finally:
        if child:
            linux.call("setns", own, linux.CLONE_NEWPID)
        os.close(own)
    return child


def enter_private_root(
    readable: Sequence[Path], hidden: Sequence[Path], headers: Sequence[Path], devices: Sequence[Path], disk_mb: int
) -> None:
    """Replace the file system by these paths, read-only and where they were, and an empty scratch folder.

    `headers` are readable even inside a folder that is `hidden`.
    """
    linux.call("unshare", linux.CLONE_NEWNS | linux.CLONE_NEWIPC | linux.CLONE_NEWNET | linux.CLONE_NEWUTS)
    linux.call("sethostname", "sandbox", len("sandbox"))
    # Opened first, since the new root is put together over /tmp, where some of them may be.
    sources = {path: os.open(path, os.O_PATH) for path in [*readable, *devices, *headers]}
    root = SCRATCH
    os.umask(0o022)
    linux.mount("tmpfs", root, "tmpfs", linux.MS_NOSUID, "mode=755")
    for writable, size_mb in ((SCRATCH, disk_mb), (Path("/dev/shm"), 64)):
        options = f"mode=1777,size={size_mb}m,nr_inodes={MAX_SCRATCH_FILES}"
        linux.mount("tmpfs", _folder(root, writable), "tmpfs", linux.MS_NOSUID | linux.MS_NODEV, options)
    for path in [*readable, *devices]:
        _bind(Path(f"/proc/self/fd/{sources[path]}"), root, path, read_only=path not in devices)
    covers = []
    for path in hidden:
        if (target := root / path.relative_to("/")).is_dir():
            linux.mount("tmpfs", target, "tmpfs", 0, "mode=755")
            covers.append(target)
        elif target.exists():
            linux.mount(os.devnull, target, None, linux.MS_BIND)
    for path in headers:
        _bind(Path(f"/proc/self/fd/{sources[path]}"), root, path, read_only=True)
    for target in covers:
        linux.mount(None, target, None, linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY)
    # A readable folder may lie under /tmp, where Landlock allows writing, and bring mounts of its own along.
    if any(path.is_relative_to(SCRATCH) for path in sources):
        for target in filter(os.path.exists, mounts_under(_folder(root, SCRATCH))):
            _make_read_only(target)
    for fd in sources.values():
        os.close(fd)
    for name, destination in (("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")):
        (root / "dev" / name).symlink_to(f"/proc/self/fd{destination}")
    _mount_proc(_folder(root, Path("/proc")))
    _bind(root / "proc/sys", root, Path("/proc/sys"), read_only=True)
    os.chdir(root)
    linux.call("pivot_root", ".", ".")
    linux.call("umount2", ".", linux.MNT_DETACH)
    linux.mount(None, "/", None, linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY | linux.MS_NOSUID)


def _mount_proc(target: Path) -> None:
    linux.mount("proc", target, "proc", linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC)


def _folder(root: Path, path: Path) -> Path:
    target = root / path.relative_to("/")
    target.mkdir(parents=True, exist_ok=True)
    return target


def _bind(source: Path, root: Path, path: Path, read_only: bool) -> None:
    target = _folder(root, path.parent) / path.name
    if not target.exists():
        target.mkdir() if source.is_dir() else target.touch()
    linux.mount(source, target, None, linux.MS_BIND | linux.MS_REC)
    if read_only:
        _make_read_only(target)


def _make_read_only(target: Path) -> None:
    # Inside a user namespace, a remount that would clear one of these is refused.
    locked = sum(flag for status, flag in LOCKED_MOUNT_FLAGS.items() if os.statvfs(target).f_flag & status)
    linux.mount(None, target, None, linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY | linux.MS_NOSUID | locked)
