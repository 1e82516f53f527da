"""The messages between the supervisor and a runner that puts a reference through `torch.compile`."""

from agent_env.records import Record
from agent_env.sandbox.contract.messages import Program


class CompileReference(Record):
    program: Program
    admission: bytes
    """For the constructor's arguments and the shapes that will be timed."""
    cache: bytes
    """An archive of Inductor's cache from an earlier runner, or nothing."""
    cores: tuple[int, ...]
    """To compile on."""
    niceness: int


class UseDevice(Record):
    """Asks for the device, or gives it back. The supervisor echoes the former once it holds the device's lock."""

    on: bool


class Compiled(Record):
    """The runner has the device, and waits for a judge."""

    cache: bytes
    """Only if it was given none."""
