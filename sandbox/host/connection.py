"""The caller's end of one worker's life."""

import hashlib
import itertools
import logging
import os
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress

from agent_env.errors import SetupError
from agent_env.execution.pool import WorkerLost
from agent_env.jobs import Job, Result
from agent_env.records import Machine, Record
from agent_env.sandbox.contract.caller import (
    Hello,
    JobRequest,
    JobResponse,
    Notice,
    ProfileRequest,
    ProfileResponse,
    Ready,
    TensorFileSocket,
)
from agent_env.sandbox.contract.channel import Channel, ChannelError
from agent_env.sandbox.contract.messages import Refusal
from agent_env.sandbox.host.gpus import Gpu
from agent_env.sandbox.host.image import image_name
from agent_env.sandbox.host.launch import Launched
from agent_env.sandbox.host.profile_store import ProfileStore
from agent_env.sandbox.host.tensor_files import TensorFiles

log = logging.getLogger("agent_env")


class Connection:
    def __init__(self, launched: Launched, gpu: Gpu | None, profiles: ProfileStore, files: TensorFiles) -> None:
        self._launched, self._channel, self._profiles = launched, Channel(launched.socket), profiles
        self._files = files
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._numbers, self._version = itertools.count(), image_name()
        self._waiting: dict[int, Future[str]] = {}
        self._machine: Future[Machine] = Future()
        self.loss: str | None = None
        """Why the worker is gone."""
        self._listener = threading.Thread(target=self._listen, args=[gpu], daemon=True)
        self._listener.start()

    def machine(self) -> Machine:
        """Waits until the worker is ready. Raises `SetupError` if it never gets there."""
        return self._machine.result()

    def run(self, job: Job[Result]) -> Result:
        """Raises `WorkerLost`."""
        answer: Future[str] = Future()
        with self._lock:
            if self.loss is not None:
                raise WorkerLost(self.loss)
            self._waiting[number := next(self._numbers)] = answer
        self._send(JobRequest(number=number, kind=job.kind, job=job.model_dump_json()))
        return job.parse_result(answer.result())

    def close(self) -> None:
        self._hang_up()
        self._listener.join()

    def _send(self, message: Record) -> None:
        """If this fails, the listener notices too, and fails all answers."""
        with self._sending, suppress(ChannelError):
            self._channel.send(message)

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._launched.socket.shutdown(socket.SHUT_RDWR)

    def _listen(self, gpu: Gpu | None) -> None:
        reason = None
        try:
            self._greet(gpu)
            while reason is None:
                reason = self._take_message()
        except ChannelError:
            pass
        except OSError as error:
            reason = str(error)
        finally:
            self._hang_up()
            last_output = self._launched.stop()
            self._fail_all(reason or f"the worker ended{f': {last_output}' if last_output else ' without a word'}")

    def _greet(self, gpu: Gpu | None) -> None:
        locks = [_open_lock(name) for name in ("cpu", gpu and gpu.uuid) if name]
        # A socket of their own, so that no answer waits while gigabytes are hashed.
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._files.serve, args=[ours], daemon=True).start()
        # A worker that refuses at once has hung up, and its reason is still to be read.
        with theirs, suppress(ChannelError):
            self._channel.send(TensorFileSocket(), [theirs.fileno()])
            self._channel.send(Hello(), locks)
        for fd in locks:
            os.close(fd)

    def _take_message(self) -> str | None:
        match self._channel.receive(JobResponse, ProfileRequest, Notice, Ready, Refusal):
            case JobResponse(number=number, result=result):
                with self._lock:
                    self._waiting.pop(number).set_result(result)
            case ProfileRequest() as request:
                self._send(ProfileResponse(number=request.number, entry=self._stored(request)))
            case Notice(text=text):
                log.warning(text)
            case Ready(machine=machine):
                self._machine.set_result(machine)
            case Refusal(reason=reason):
                return reason
        return None

    def _stored(self, request: ProfileRequest) -> bytes | None:
        """A profile holds the judge's own objects, so it only serves the same version of the worker."""
        key = hashlib.sha256(f"{self._version} {request.key}".encode()).hexdigest()
        return self._profiles.get(key) if request.offer is None else self._profiles.add(key, request.offer)

    def _fail_all(self, reason: str) -> None:
        with self._lock:
            self.loss = reason
            for answer in self._waiting.values():
                answer.set_exception(WorkerLost(reason))
        if not self._machine.done():
            self._machine.set_exception(SetupError(reason))
        with self._sending:
            self._channel.close()


def _open_lock(device: str) -> int:
    """One file for all users of the machine, whatever their TMPDIR: they share the device."""
    path = f"/tmp/agent-env-{device}.lock"
    try:
        fd = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    os.fchmod(fd, 0o444)
    return fd
