"""Reads how a sandboxed process ended."""

import signal

from agent_env.records import Failure, Phase
from agent_env.sandbox.worker.processes import SandboxedProcess

SHOWN_OUTPUT_CHARS = 500
SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


def was_killed(process: SandboxedProcess) -> bool:
    """For a process that has ended: by a signal that no fault of its own raises, and not for passing a limit."""
    return not process.exceeded and -(process.exit_code or 0) in SENT_FROM_OUTSIDE


def failure_of_exit(process: SandboxedProcess, phase: Phase) -> Failure:
    """For a process that ended without a message."""
    process.end()
    if process.exceeded:
        return Failure("rejected", f"It {process.exceeded}.", phase)
    code = process.exit_code or 0
    how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    said = process.output_tail.decode(errors="replace").replace(f"{process.policy.scratch}/work/", "").strip()
    last_output = f" Its last output:\n{said[-SHOWN_OUTPUT_CHARS:]}" if said else ""
    return Failure("runtime_error", f"The process {how} before it gave a result.{last_output}", phase)
