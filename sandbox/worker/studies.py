"""What a worker remembers of tasks after their judges are gone, so that each is admitted and timed once."""

from dataclasses import dataclass, field

from agent_env.records import BaselineMode, Device, Task, Timing

MAX_TASKS, MAX_BYTES = 10_000, 256 << 20
TaskKey = tuple[str, Device, bool]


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
class Study:
    dossier: bytes = b""
    """Empty until the reference has been timed."""
    baselines: dict[BaselineMode, Timing | str] = field(default_factory=dict)
    """The time, or why the reference can't run that way."""


class Studies:
    """For each task its study, or why it is unfit. The oldest go first."""

    def __init__(self) -> None:
        self._known: dict[TaskKey, Study | str] = {}

    def get(self, key: TaskKey) -> Study | str | None:
        return self._known.get(key)

    def put(self, key: TaskKey, study: Study | str) -> None:
        self._known[key] = study
        total = sum(map(_size, self._known.values()))
        while len(self._known) > MAX_TASKS or total > MAX_BYTES:
            total -= _size(self._known.pop(next(iter(self._known))))


def _size(study: Study | str) -> int:
    return len(study if isinstance(study, str) else study.dossier)
