"""Reads how a sandboxed process ended."""

import signal
from dataclasses import replace

from agent_env.records import Failure, Phase
from agent_env.sandbox.worker.processes import SandboxedProcess

LAST_OUTPUT, SHOWN_OUTPUT_CHARS = "Its last output:", 500
SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


def was_killed(process: SandboxedProcess) -> bool:
    """For a process that has ended: by a signal that no fault of its own raises, and not for passing a limit."""
    return not process.exceeded and -(process.exit_code or 0) in SENT_FROM_OUTSIDE


def failure_of_exit(process: SandboxedProcess, phase: Phase, with_output: bool = True) -> Failure:
    """For a process that ended without a message."""
    process.end()
    if process.exceeded:
        return Failure("rejected", f"It {process.exceeded}.", phase)
    code = process.exit_code or 0
    how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
    failure = Failure("runtime_error", f"The process {how} before it gave a result.", phase)
    return with_last_output(failure, last_output(process), " ") if with_output else failure


def last_output(process: SandboxedProcess) -> str:
    return process.output_tail.decode(errors="replace").replace(f"{process.policy.scratch}/work/", "").strip()


def with_last_output(failure: Failure, output: str, gap: str = "\n") -> Failure:
    if not output:
        return failure
    return replace(failure, cause=f"{failure.cause}{gap}{LAST_OUTPUT}\n{output[-SHOWN_OUTPUT_CHARS:]}")
