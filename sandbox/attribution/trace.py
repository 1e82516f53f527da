"""The memory in which a runner's tracer (`builder/native/tracer.cpp`) leaves its record of a round."""

import mmap
import os
import struct
from dataclasses import dataclass

from agent_env.sandbox.contract.messages import TRACE_BYTES

HEADER = struct.Struct("7q")


@dataclass(frozen=True)
class Operator:
    """One that no other operator called."""

    name: str
    start_ns: int
    end_ns: int
    cpu_ns: int
    bytes: int
    stack: int
    """An address on its thread's stack."""
    on_gpu: bool
    is_whole: bool
    """False if it called back into Python. Then it doesn't stand for what ran inside it."""


@dataclass(frozen=True)
class DeviceWork:
    kernel: str | None
    """None for a copy or a fill."""
    start_ns: int
    end_ns: int
    operator: int
    """The position of the operator that launched it, or -1."""
    loaders: tuple[int, ...]
    """Addresses in each binary that has loaded a kernel of this name."""


@dataclass(frozen=True)
class Trace:
    operators: list[Operator]
    device_work: list[DeviceWork]
    cpu_ns: int
    """That all of the runner's threads used."""


class TraceMemory:
    def __init__(self) -> None:
        self.fd = os.memfd_create("trace")
        os.ftruncate(self.fd, TRACE_BYTES)
        self._memory, self._round = mmap.mmap(self.fd, HEADER.size), 0

    def announce_round(self) -> None:
        self._round += 1
        struct.pack_into("q", self._memory, 0, self._round)

    def read(self, began_ns: int, ended_ns: int) -> Trace | None:
        """None unless the tracer ran from before the inputs were published until after the outputs were taken."""
        _, started_round, started_ns, stopped_ns, cpu_ns, lost, text_bytes = HEADER.unpack_from(self._memory)
        if lost or started_round != self._round or not started_ns <= began_ns <= ended_ns <= stopped_ns:
            return None
        try:
            return parse(os.pread(self.fd, min(text_bytes, TRACE_BYTES), HEADER.size).decode(), max(0, cpu_ns))
        except (ValueError, OSError):
            return None

    def close(self) -> None:
        self._memory.close()
        os.close(self.fd)


def parse(text: str, all_cpu_ns: int) -> Trace:
    trace = Trace([], [], all_cpu_ns)
    for line in text.splitlines():
        kind, name, *words = line.split()
        numbers = [int(word) for word in words]
        if min(numbers, default=0) < -1 or max(numbers, default=0) >= 1 << 63:
            raise ValueError(line)
        if kind == "operator":
            start_ns, end_ns, cpu_ns, size, stack, on_gpu, is_whole = numbers
            name = name.removesuffix("_")
            trace.operators.append(Operator(name, start_ns, end_ns, cpu_ns, size, stack, bool(on_gpu), bool(is_whole)))
        else:
            start_ns, end_ns, operator, *loaders = numbers
            if operator >= len(trace.operators) or end_ns < start_ns:
                raise ValueError(line)
            kernel = None if name == "-" else name
            trace.device_work.append(DeviceWork(kernel, start_ns, end_ns, operator, tuple(loaders)))
    return trace
