"""The caller's end of one worker's life."""

import itertools
import logging
import os
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress

from agent_env.errors import SetupError
from agent_env.records import Machine, Method, Task, Verdict
from agent_env.sandbox.contract.channel import Channel, ChannelError
from agent_env.sandbox.contract.messages import Delivery, Hello, Notice, Order, Ready, Refusal
from agent_env.sandbox.host.gpus import Gpu
from agent_env.sandbox.host.launch import Launched

log = logging.getLogger("agent_env")


class WorkerLost(Exception):
    pass


class Connection:
    def __init__(self, launched: Launched, gpu: Gpu | None) -> None:
        self._launched, self._channel = launched, Channel(launched.socket)
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Verdict]] = {}
        self._machine: Future[Machine] = Future()
        self.loss: str | None = None
        """Why the worker is gone."""
        self._listener = threading.Thread(target=self._listen, args=[gpu], daemon=True)
        self._listener.start()

    def machine(self) -> Machine:
        """Waits until the worker is ready. Raises `SetupError` if it never gets there."""
        return self._machine.result()

    def ask(self, task: Task, code: str | None, method: Method) -> Verdict:
        answer: Future[Verdict] = Future()
        with self._lock:
            if self.loss is not None:
                raise WorkerLost(self.loss)
            self._waiting[number := next(self._numbers)] = answer
        # If this fails, the listener notices too, and fails the answer.
        with self._sending, suppress(ChannelError):
            self._channel.send(Order(number=number, task=task, code=code, method=method))
        return answer.result()

    def close(self) -> None:
        self._hang_up()
        self._listener.join()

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
            last_words = self._launched.stop()
            self._fail_all(reason or f"the worker ended{f': {last_words}' if last_words else ' without a word'}")

    def _greet(self, gpu: Gpu | None) -> None:
        locks = [_open_lock(name) for name in ("cpu", gpu and gpu.uuid) if name]
        # A worker that refuses at once has hung up, and its reason is still to be read.
        with suppress(ChannelError):
            self._channel.send(Hello(), locks)
        for fd in locks:
            os.close(fd)

    def _take_message(self) -> str | None:
        match self._channel.receive(Delivery, Notice, Ready, Refusal):
            case Delivery(number=number, verdict=verdict):
                with self._lock:
                    self._waiting.pop(number).set_result(verdict)
            case Notice(text=text):
                log.warning(text)
            case Ready(machine=machine):
                self._machine.set_result(machine)
            case Refusal(reason=reason):
                return reason
        return None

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
