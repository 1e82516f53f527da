"""The messages between the supervisor and a script's process, which runs a model's code with no judge.

It draws its own inputs from the task's text, so it holds nothing of any verdict.
"""

from typing import Literal

from pydantic import Field

from agent_env.records import MAX_KERNELS, KernelCounters, KernelTime, Record
from agent_env.sandbox.contract.builds import BuildRequest, Diagnostic
from agent_env.sandbox.contract.messages import Discovered, Program, Text

Observer = Literal["profiler", "backtrace", "ncu", "compute-sanitizer"]


class Script(Record):
    program: Program
    """Without a class's name it is run as the main module. With one, that model is called."""
    requests: dict[str, BuildRequest]
    observer: Observer | None
    executable: str
    """That of an observer which is a program. For a backtrace, the compiler."""


class ObserverWaits(Record):
    """NVIDIA's tool has started its Python, which runs none of the model's code until this is echoed."""


class ScriptReport(Record):
    discovered: Discovered = Discovered()
    call_us: float | None = Field(default=None, gt=0, lt=1e12)
    times: tuple[KernelTime, ...] = Field(default=(), max_length=MAX_KERNELS)
    counters: tuple[KernelCounters, ...] = Field(default=(), max_length=MAX_KERNELS)
    fault: Diagnostic | None = None
    """Where it crashed, or made an illegal access."""
    faulty_build: Text = ""
    """The key of the request that holds the fault's file, if that is known."""
    observer_error: Text = ""
