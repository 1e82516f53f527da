"""The device. One runner at a time uses it, across processes too."""

import fcntl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agent_env.records import Device, KernelTime, Machine
from agent_env.sandbox.contract.messages import Findings, Program, Unfit
from agent_env.sandbox.worker.cells import Cells
from agent_env.sandbox.worker.judges import Judges
from agent_env.sandbox.worker.sittings import Run, Sittings
from agent_env.sandbox.worker.studies import TaskSetup

QUIET_WAIT_S = 3.0


class Bench:
    def __init__(
        self, cells: Cells, machine: Machine, lock_fds: list[int], support_library: Path, notify: Callable[[str], None]
    ) -> None:
        self._notify, self._has_told = notify, False
        self.limits, self.support_library = cells.config.limits, support_library
        self._lock, self._lock_fds = threading.Lock(), dict(zip(("cpu", "cuda"), lock_fds, strict=False))
        self.sittings = Sittings(cells, support_library)
        self.judges = Judges(cells, machine, self.sittings)

    @contextmanager
    def hold(self, device: Device) -> Iterator[None]:
        """Everything below needs this."""
        with self._lock:
            self._wait_for_other_processes(device)
            try:
                yield
            finally:
                self.sittings.runners.settle()
                fcntl.flock(self._lock_fds[device], fcntl.LOCK_UN)

    def _wait_for_other_processes(self, device: Device) -> None:
        """Processes that share a device wait for one another all the time, so only the first long wait is told."""
        with suppress(BlockingIOError):
            fcntl.flock(self._lock_fds[device], fcntl.LOCK_EX | fcntl.LOCK_NB)
            return

        def tell() -> None:
            self._has_told = True
            self._notify(f"Waiting for the {'GPU' if device == 'cuda' else 'CPU'}, which another agent-env is using.")

        reminder = threading.Timer(QUIET_WAIT_S, tell)
        if not self._has_told:
            reminder.start()
        fcntl.flock(self._lock_fds[device], fcntl.LOCK_EX)
        reminder.cancel()

    def run_submission(self, setup: TaskSetup, program: Program) -> Run:
        """A failure is only returned as the submission's once the reference has run in its place."""
        judge = self.judges.of(setup)
        run = self.sittings.run(judge, program, "submission", self.limits.run_s)
        crowded = self.judges.warm > 1 and isinstance(run.findings, Findings) and run.findings.memory_was_scarce
        if isinstance(run.findings, Unfit) or (crowded and run.says_out_of_memory):
            # A judge may fall by chance, and either side may have lacked the other judges' memory. So once more afresh.
            self.judges.dismiss_down_to(0)
            judge = self.judges.of(setup)
            run = self.sittings.run(judge, program, "submission", self.limits.run_s)
        wants_build = run.last_word is not None and run.last_word.failure is None
        if isinstance(run.findings, Unfit) or (run.findings.outcome in ("runner_gone", "timeout") and not wants_build):
            self.sittings.check_with(self.judges.of(setup))
        return run

    def profile(self, setup: TaskSetup, program: Program) -> tuple[KernelTime, ...]:
        """In a runner of its own: a profiler slows every later launch, and its failure must cost no verdict."""
        judge = self.judges.of(setup)
        findings = self.sittings.run(judge, program, "profile", self.limits.run_s).findings
        return findings.kernels if isinstance(findings, Findings) else ()
