"""Finds the line of a crash or of an illegal address, by running the code once more, built with line tables.

It only adds to a cause. The failure's status stands, whatever happens here.
"""

import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from agent_env.errors import SetupError
from agent_env.records import Failure
from agent_env.sandbox.contract.builds import LOAD_INLINE, BuildRequest, BuildResult
from agent_env.sandbox.contract.scripts import Observer, ScriptReport
from agent_env.sandbox.worker.compile_report import describe_errors
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.exits import LAST_OUTPUT
from agent_env.sandbox.worker.job_state import JobState
from agent_env.sandbox.worker.stages.script import run_once

# A submission can write these words itself. All that it gains is another run of its code, with no judge.
CRASH = re.compile(r"The process was killed by signal (4|6|7|8|11) ")
# A fault is reported by the next call that meets it, and cuBLAS and cuDNN have words of their own.
BAD_ADDRESS = re.compile(
    r"illegal memory access|illegal address|misaligned address|shared address space|STATUS_EXECUTION_FAILED"
)
# A fault comes early. Code that takes longer is not worth the device's time. The sanitizer is slow to start CUDA.
LIMITS_S: dict[Observer, float] = {"backtrace": 10.0, "compute-sanitizer": 20.0}
DELIVERY_S = 2.0


def with_its_place(state: JobState, failure: Failure) -> Failure:
    if not (observer := _observer_for(state, failure)):
        return failure
    try:
        builds = {key: _with_line_tables(state, key) for key in state.results}
        report = run_once(state, observer, builds, min(state.limits.run_s, LIMITS_S[observer])).report
    except (WorkerBroken, SetupError, OSError) as error:
        # If the worker ended now, the job would be tried again, and at last be rejected for ending workers.
        state.worker.background.start(error, partial(_end_worker_after_delivery, error))
        return failure
    if not report.fault:
        return failure
    cause, heading, output = failure.cause.partition(LAST_OUTPUT)
    return replace(failure, cause=f"{cause.rstrip()}\n{_describe(state, report)}\n{heading}{output}".rstrip())


def _observer_for(state: JobState, failure: Failure) -> Observer | None:
    if failure.status != "runtime_error" or failure.phase != "run":
        return None
    if state.device == "cpu":
        return "backtrace" if CRASH.match(failure.cause) else None
    is_wanted = state.class_name and BAD_ADDRESS.search(failure.cause)
    return "compute-sanitizer" if is_wanted and "compute-sanitizer" in state.worker.processes.observers else None


def _end_worker_after_delivery(error: Exception) -> None:
    time.sleep(DELIVERY_S)
    raise WorkerBroken(f"looking for the place of a fault failed: {error}") from error


def _with_line_tables(state: JobState, key: str) -> BuildResult:
    """Or the build as it is, where another would take a minute."""
    request, result = state.requests[key], state.results[key]
    if request.backend != LOAD_INLINE or result.outcome != "built" or result.build.path != "fast":
        return result
    if state.device == "cuda":
        flags = {"cuda_cflags": (*request.cuda_cflags, "-lineinfo")}
    else:
        # With -g the precompiled header would be passed over. The link can add line tables without it.
        flags = {"cflags": (*request.cflags, "-flto"), "ldflags": (*request.ldflags, "-flto", "-gdwarf-4", "-g1")}
    with suppress(Failure):
        if (rebuilt := state.worker.builds.get(request.model_copy(update=flags))).outcome == "built":
            return rebuilt
    return result


def _describe(state: JobState, report: ScriptReport) -> str:
    assert report.fault
    with_cuda = [request for request in state.requests.values() if request.cuda]
    # The sanitizer names a file, and every build calls its own the same.
    kernel = re.search(r" in (?:\w+::)*(\w+)", report.fault.message)
    likely = next((each for each in with_cuda if kernel and kernel[1] in each.cuda), BuildRequest())
    return describe_errors((report.fault,), state.requests.get(report.faulty_build, likely), state.code)
