"""Task profiles: what is learnt of a task once, and shared by all workers through their caller's store."""

import hashlib
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from cachetools import LRUCache

from agent_env.records import BaselineMode, Device, Failure, Machine, Record, Task, Timing

MEMORY_BYTES, LEAST_ENTRY_BYTES = 256 << 20, 4096
TaskKey = tuple[str, Device, bool]
AskStore = Callable[[str, bytes | None], bytes | None]
"""From a key and an entry to offer, if any, to the entry that stands."""


@dataclass(frozen=True)
class TaskSetup:
    """A task and how it is run. Tolerances and baselines hold for one setup only."""

    task: Task
    device: Device
    tf32: bool

    @property
    def key(self) -> TaskKey:
        return self.task.sha256, self.device, self.tf32


@dataclass
class TaskProfile:
    admission: bytes = b""
    """The weights' seed, the tolerances and all else that a judge has learnt. Only a judge opens it."""
    baselines: dict[BaselineMode, Timing | Failure] = field(default_factory=dict)
    """The time, or why the reference can't run that way."""
    shared: set[BaselineMode] = field(default_factory=set)
    """The baselines that are the store's. Any other gives way as soon as another worker has confirmed one."""
    has_passed_here: bool = False
    """Whether the reference has passed as a submission on this worker, with its limits and its free memory."""


class StoredProfile(Record):
    admission: bytes
    eager: Timing


class Profiles:
    """A failure or an unconfirmed baseline may be due to this worker, so only this worker remembers it."""

    def __init__(self, machine: Machine, ask_store: AskStore) -> None:
        self._machine, self._ask_store = machine, ask_store
        self._memory = LRUCache[TaskKey, TaskProfile | Failure](MEMORY_BYTES, getsizeof=_size)
        self._lock = threading.Lock()

    def remembered(self, setup: TaskSetup) -> TaskProfile | Failure | None:
        with self._lock:
            return self._memory.get(setup.key)

    def remember(self, setup: TaskSetup, known: TaskProfile | Failure) -> None:
        with self._lock, suppress(ValueError):  # too large to keep
            self._memory[setup.key] = known

    def get(self, setup: TaskSetup) -> TaskProfile | Failure | None:
        """The profile, or why the task is unfit."""
        if known := self.remembered(setup):
            return known
        return self.stored(setup)

    def stored(self, setup: TaskSetup) -> TaskProfile | None:
        entry = self._ask_store(self._key(setup, "profile"), None)
        return self._adopt(setup, entry) if entry else None

    def add(self, setup: TaskSetup, admission: bytes, eager: Timing) -> TaskProfile:
        """For a baseline that is confirmed. The profile that stands is another if another worker came first."""
        offer = StoredProfile(admission=admission, eager=eager).model_dump_json().encode()
        return self._adopt(setup, self._ask_store(self._key(setup, "profile"), offer) or offer)

    def share_compile_baseline(self, setup: TaskSetup, profile: TaskProfile, confirmed: Timing | None = None) -> None:
        """Offers `confirmed`, and gives the profile the store's baseline if there is one."""
        # An admission chooses the shapes that are timed.
        key = self._key(setup, f"compile {hashlib.sha256(profile.admission).hexdigest()}")
        if entry := self._ask_store(key, confirmed.model_dump_json().encode() if confirmed else None):
            profile.baselines["compile"] = Timing.model_validate_json(entry)
            profile.shared.add("compile")

    def _adopt(self, setup: TaskSetup, entry: bytes) -> TaskProfile:
        stored = StoredProfile.model_validate_json(entry)
        self.remember(setup, profile := TaskProfile(stored.admission, {"eager": stored.eager}, {"eager"}))
        return profile

    def _key(self, setup: TaskSetup, part: str) -> str:
        return repr((part, setup.key, hardware_and_versions(self._machine, setup.device)))


def hardware_and_versions(machine: Machine, device: Device) -> tuple[object, ...]:
    """What a reference's time depends on. Not the driver or the free memory, in which a cluster's nodes differ."""
    host = machine.cpu, sys.version_info[:2], machine.torch, machine.compiler
    if device == "cpu" or not machine.gpu:
        return host
    return *host, machine.gpu.name, machine.gpu.multiprocessors, machine.cuda, machine.triton


def _size(known: TaskProfile | Failure) -> int:
    return LEAST_ENTRY_BYTES + len(known.cause if isinstance(known, Failure) else known.admission)
