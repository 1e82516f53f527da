"""All that the jobs of one worker share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from agent_env.records import Machine
from agent_env.sandbox.worker.background import Background
from agent_env.sandbox.worker.builds import Builds
from agent_env.sandbox.worker.device_lock import DeviceLock
from agent_env.sandbox.worker.evaluations import Evaluator
from agent_env.sandbox.worker.judges import Judges
from agent_env.sandbox.worker.processes import Processes
from agent_env.sandbox.worker.profiles import Profiles


@dataclass(frozen=True)
class WorkerContext:
    machine: Machine
    processes: Processes
    builds: Builds
    profiles: Profiles
    seats: threading.Semaphore
    """One for each job that may be importing or building. A job that waits for the device has none."""
    background: Background
    notify: Callable[[str], None]
    lock: DeviceLock
    # These two are only for whoever holds the lock.
    judges: Judges
    evaluator: Evaluator
