"""How a step of the pipeline says that the verdict is reached."""

import signal

from agent_env.records import Phase, Status
from agent_env.sandbox.worker.cells import Cell

SHOWN_OUTPUT_CHARS = 500
SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


class Decided(Exception):
    def __init__(self, status: Status, phase: Phase, cause: str) -> None:
        self.status, self.phase, self.cause = status, phase, cause


def was_killed(cell: Cell) -> bool:
    """For a cell that has ended: by a signal that no fault of its own raises, and not for passing a limit."""
    return not cell.breach and -(cell.exit_code or 0) in SENT_FROM_OUTSIDE


def death_of(cell: Cell, phase: Phase) -> Decided:
    """For a cell that ended without a word."""
    cell.end()
    if cell.breach:
        return Decided("rejected", phase, f"It {cell.breach}.")
    code = cell.exit_code or 0
    how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    said = cell.output_tail.decode(errors="replace").replace(f"{cell.walls.scratch}/work/", "").strip()
    last_words = f" Its last output:\n{said[-SHOWN_OUTPUT_CHARS:]}" if said else ""
    return Decided("runtime_error", phase, f"The process {how} before it gave a result.{last_words}")
