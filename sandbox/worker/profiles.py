"""Task profiles: what is learnt of a task once, and shared by all workers through their caller's store."""

import hashlib
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

from cachetools import LRUCache

from agent_env.records import BaselineMode, Bound, Device, Failure, Limits, Machine, Record, Task, Timing
from agent_env.sandbox.worker.lease import AskStore, lease

MEMORY_BYTES, LEAST_ENTRY_BYTES = 256 << 20, 4096
TaskKey = tuple[str, Device, bool]
LIMITS_OF_A_REFERENCE = ("compile_s", "task_s", "memory_mb", "processes", "disk_mb", "output_mb")
SLOWER_THAN_EAGER, SLOWER_THAN_THE_BOUND = 10, 1000


@dataclass(frozen=True)
class TaskSetup:
    """A task and how it is run. Tolerances and baselines hold for one setup only."""

    task: Task
    device: Device
    tf32: bool

    @property
    def key(self) -> TaskKey:
        return self.task.sha256, self.device, self.tf32


class FormResult(Record):
    """What is learnt of one way to run a reference."""

    timing: Timing | None = None
    left_out: str = ""
    """Why it has no timing."""


@dataclass
class TaskProfile:
    admission: bytes = b""
    """The weights' seed, the tolerances and all else that a judge has learnt. Only a judge opens it."""
    forms: dict[BaselineMode, FormResult] = field(default_factory=dict)
    """Eager comes with the admission, and the others when they are first needed."""
    is_stored: bool = False
    """If not, its eager time is unconfirmed, and it gives way as soon as another worker has confirmed one."""
    has_passed_here: bool = False
    """Whether the reference has passed as a submission on this worker, with its limits and its free memory."""
    bound: Bound | None = None
    """Known once it has passed here. It follows from the admission and the device's rates, which are both shared."""

    @property
    def slow_call_s(self) -> float:
        """What an honest first attempt may take. On a large task that is more than the least deadline allows."""
        eager = self.forms["eager"].timing
        assert eager
        bound_us = self.bound.call_us if self.bound else 0.0
        return max(SLOWER_THAN_EAGER * eager.call_us, SLOWER_THAN_THE_BOUND * bound_us) / 1e6


class StoredProfile(Record):
    admission: bytes
    eager: FormResult


class Profiles:
    """An unfit task or an unconfirmed eager time may be due to this worker, so only this worker remembers it."""

    def __init__(self, machine: Machine, limits: Limits, ask_store: AskStore) -> None:
        self._machine, self._ask_store = machine, ask_store
        self._limits = [getattr(limits, name) for name in LIMITS_OF_A_REFERENCE]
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

    def add(self, setup: TaskSetup, admission: bytes, eager: FormResult) -> TaskProfile:
        """For a baseline that is confirmed. The profile that stands is another if another worker came first."""
        offer = StoredProfile(admission=admission, eager=eager).model_dump_json().encode()
        return self._adopt(setup, self._ask_store(self._key(setup, "profile"), offer) or offer)

    def missing_forms(
        self, setup: TaskSetup, profile: TaskProfile, forms: Sequence[BaselineMode]
    ) -> list[BaselineMode]:
        """Gives the profile what the store has of these, and returns the rest."""
        for form in (form for form in forms if form not in profile.forms):
            # A form that was left out stays so, though a worker with other limits has timed it since.
            entries = (self._ask_store(self._form_key(setup, profile, form, timed), None) for timed in (False, True))
            if entry := next(filter(None, entries), None):
                profile.forms[form] = FormResult.model_validate_json(entry)
        return [form for form in forms if form not in profile.forms]

    def add_form(self, setup: TaskSetup, profile: TaskProfile, form: BaselineMode, result: FormResult) -> None:
        """The result that stands is another if another worker came first."""
        self._ask_store(self._form_key(setup, profile, form, bool(result.timing)), result.model_dump_json().encode())
        if self.missing_forms(setup, profile, [form]):
            profile.forms[form] = result

    def lease_on_forms(self, setup: TaskSetup, profile: TaskProfile) -> AbstractContextManager[bool]:
        return lease(self._ask_store, self._key_within(setup, profile, "lease"))

    def _form_key(self, setup: TaskSetup, profile: TaskProfile, form: BaselineMode, is_timed: bool) -> str:
        """A time holds whatever the limits, and a failure may be due to them."""
        return self._key_within(setup, profile, form if is_timed else f"{form} left out under {self._limits}")

    def _key_within(self, setup: TaskSetup, profile: TaskProfile, part: str) -> str:
        """An admission chooses the shapes that are timed."""
        return self._key(setup, f"{part} {hashlib.sha256(profile.admission).hexdigest()}")

    def _adopt(self, setup: TaskSetup, entry: bytes) -> TaskProfile:
        stored = StoredProfile.model_validate_json(entry)
        self.remember(setup, profile := TaskProfile(stored.admission, {"eager": stored.eager}, is_stored=True))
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
