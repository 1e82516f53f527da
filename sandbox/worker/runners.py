"""Keeps the next runner ready. Starting CUDA takes longer than timing a kernel, and would disturb a round."""

import socket
import time
from contextlib import suppress

from agent_env.records import Device
from agent_env.sandbox.contract.channel import ChannelError
from agent_env.sandbox.worker.disturbance import Probes, ProbeTimes
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.processes import START_S, Processes, SandboxedProcess
from agent_env.sandbox.worker.zygote import Begin, ProbeTimed, TimeProbe, Warm


class Runners:
    """Only for whoever holds the device."""

    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self._next: SandboxedProcess | None = None
        self._usable: bool | None = None
        """Of the next one. None until it has started."""
        self.parked: set[SandboxedProcess] = set()
        """Runners that are compiling a reference. They hold some of the GPU's memory, though not its lock."""
        self.probes = Probes(self._time_probe)

    def prepare(self, device: Device) -> None:
        """Starts to warm one up. No round may be timed until it has started."""
        if not self._next:
            self._next, self._usable = self.processes.spawn("runner", device == "cuda"), None

    def await_start(self) -> None:
        """Unlike `settle`, this may be called beside a runner. In Docker the end of one wipes the folder of both."""
        if self._next and self._usable is None:
            self._usable = _is_warm(self._next)

    def settle(self) -> None:
        """One that started while a submission held all of the GPU's memory is of no use."""
        self.await_start()
        if not self._usable:
            self._discard()

    def take(self, device: Device, judge: socket.socket, own: SandboxedProcess | None = None) -> SandboxedProcess:
        """`own` is one that has compiled a reference. If it has died, its evaluation says so."""
        self.settle()
        if own:
            own.pausable = False
            _begins(own, judge)
            return own
        if not (self._next and self._next.policy.gpu == (device == "cuda") and _begins(self._next, judge)):
            self._discard()
            self.prepare(device)
            assert self._next
            # If this one can't use the device either, it says why when it is evaluated.
            _is_warm(self._next)
            if not _begins(self._next, judge):
                raise WorkerBroken(f"a runner didn't start: {self._next.output_tail.decode(errors='replace')}")
        runner, self._next = self._next, None
        runner.waiting = False
        return runner

    def end_parked(self) -> None:
        """For their memory. Each starts again, and then keeps the device until it is done."""
        while self.parked:
            self.parked.pop().end()

    def _time_probe(self, device: Device) -> ProbeTimes | None:
        """By the next runner, which is on the cores that are timed and is still ours."""
        self.settle()
        if self._next and self._next.policy.gpu != (device == "cuda"):
            self._discard()
        self.prepare(device)
        self.settle()
        if not self._next:
            return None
        self._next.channel.deadline = time.monotonic() + START_S
        self.processes.pause.begin(bounded=False)
        try:
            self._next.channel.send(TimeProbe())
            return self._next.channel.receive(ProbeTimed).times_us
        except ChannelError:
            self._discard()
            return None
        finally:
            self.processes.pause.end()

    def _discard(self) -> None:
        if self._next:
            self._next.end()
        self._next = None


def _is_warm(process: SandboxedProcess) -> bool:
    process.channel.deadline = time.monotonic() + START_S
    with suppress(ChannelError):
        return process.channel.receive(Warm).usable
    return False


def _begins(process: SandboxedProcess, judge: socket.socket) -> bool:
    """It may have died while it waited, which must not be held against the submission."""
    process.channel.deadline = time.monotonic() + START_S
    with suppress(ChannelError):
        process.channel.send(Begin(), [judge.fileno()])
        return bool(process.channel.receive(Begin))
    return False
