"""Finds the safetensors files of tasks on this machine, and hands them to a worker as descriptors.

A task holds a hash and never a path, so one that comes over the network can't name a file of this machine. The cache
has a link for each place in which a task with that hash was read.
"""

import hashlib
import os
import socket
import stat
import threading
from contextlib import closing, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from cachetools import LRUCache, cached

from agent_env.errors import SetupError
from agent_env.records import Failure, Limits, Sandbox
from agent_env.sandbox.builder.toolchain import find_compiler, find_cuda_home
from agent_env.sandbox.contract.caller import TensorFileRequest, TensorFileResponse
from agent_env.sandbox.contract.channel import Channel, ChannelError
from agent_env.sandbox.host.local import cache_folder
from agent_env.sandbox.isolation.view import readable_paths
from agent_env.tensor_file import TensorFile, tensor_file_of

# A judge holds the file's bytes, its tensors and the model together.
SHARE_OF_MEMORY = 4
KEPT_HASHES = 4096


def note_tensor_file(source: str, folder: Path) -> None:
    """For a task that was read from this folder. What is wrong with its file is told when the task is used."""
    with suppress(Failure):
        if (file := tensor_file_of(source)) and os.path.isfile(path := folder.absolute() / file.name):
            link = _links_to(file) / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
            try:
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(path)
            except OSError as error:
                raise SetupError(f"can't write to {link.parent} ({error.strerror}). Set AGENT_ENV_CACHE.") from error


class TensorFiles:
    """No cause names a path, since causes end up in prompts and datasets."""

    def __init__(self, sandbox: Sandbox, limits: Limits) -> None:
        self._sandbox, self._most_mb = sandbox, limits.memory_mb / SHARE_OF_MEMORY

    def require_for(self, source: str) -> None:
        """Raises a `Failure` if the task brings a file that a worker could not be given."""
        if file := tensor_file_of(source):
            if self._sandbox != "docker" and not find_spec("safetensors"):
                raise _lacking('it needs safetensors. Install the extra: pip install ".[safetensors]" in a clone')
            os.close(self.open(file))

    def open(self, file: TensorFile) -> int:
        failure = _lacking(
            f"{file.name} is not on the machine that scores. Put it beside the task's file or table there, and read "
            "that once, as `agent-env tasks list` does"
        )
        for link in sorted(_links_to(file).glob("*")):
            try:
                return self._open_checked(file, link)
            except FileNotFoundError:
                continue
            except OSError as error:
                failure = _lacking(f"{file.name} can't be read: {error.strerror}")
            except Failure as fault:
                failure = fault
        raise failure

    def serve(self, sock: socket.socket) -> None:
        """Until the worker is gone."""
        with closing(Channel(sock)) as worker, suppress(ChannelError):
            while True:
                request = worker.receive(TensorFileRequest)
                try:
                    fd = self.open(TensorFile(request.name, request.sha256))
                except Failure as failure:
                    worker.send(TensorFileResponse(failure=failure))
                except SetupError:
                    worker.send(TensorFileResponse(failure=_lacking("the cache can't be used")))
                else:
                    try:
                        worker.send(TensorFileResponse(), [fd])
                    finally:
                        os.close(fd)

    def _open_checked(self, file: TensorFile, link: Path) -> int:
        # Without waiting, in case a pipe has taken the file's place.
        fd = os.open(link, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if not stat.S_ISREG((status := os.fstat(fd)).st_mode):
                raise _lacking(f"{file.name} is not a regular file")
            if (size_mb := status.st_size / (1 << 20)) > self._most_mb:
                cause = f"its tensor file is too large: {file.name} has {size_mb:,.1f} MB, and may have a quarter"
                raise Failure("task_error", f"{cause} of the limit memory_mb, which is {self._most_mb:,.1f} MB", "task")
            if self._sandbox == "local" and not _open_to_submissions().isdisjoint(link.resolve().parents):
                raise _lacking(
                    f"{file.name} lies in a folder that submissions can read, such as Python's or one on "
                    "LD_LIBRARY_PATH. Move it"
                )
            if (found := _sha256_of(fd)) != file.sha256:
                raise _lacking(
                    f"{file.name} is cut short, damaged or another file. It has {status.st_size:,} bytes and the "
                    f"SHA-256 {found}, which is not the task's"
                )
        except BaseException:
            os.close(fd)
            raise
        return fd


def _lacking(why: str) -> Failure:
    """Not a `task_error`, which is final: another machine may have the file, and this one may be given it."""
    return Failure("infra_error", f"The task's tensor file can't be used: {why}.", "task")


def _links_to(file: TensorFile) -> Path:
    return cache_folder() / "tensor-files" / file.sha256


@cache
def _open_to_submissions() -> frozenset[Path]:
    return frozenset(readable_paths(find_compiler(), find_cuda_home()))


def _version_of(fd: int) -> tuple[int, ...]:
    status = os.fstat(fd)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cached(LRUCache(KEPT_HASHES), key=_version_of, lock=threading.Lock())
def _sha256_of(fd: int) -> str:
    with open(fd, "rb", closefd=False) as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
