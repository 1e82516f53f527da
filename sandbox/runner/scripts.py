"""A script's process: it runs a model's own script, or calls a submission while something watches. It has no judge."""

import ctypes
import os
import runpy
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from agent_env.records import Device
from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.backends.registry import install_all
from agent_env.sandbox.backends.standalone import call_of
from agent_env.sandbox.backends.triton import forget_triton
from agent_env.sandbox.contract.arena import synchronize
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.messages import Program
from agent_env.sandbox.contract.models import import_source
from agent_env.sandbox.contract.modules import SCRIPT_MODULE, SUBMISSION_MODULE, TASK_MODULE
from agent_env.sandbox.contract.numerics import apply_numeric_policy
from agent_env.sandbox.contract.scripts import Script, ScriptReport
from agent_env.sandbox.runner.backtrace import find_crash
from agent_env.sandbox.runner.loading import load_class, report_of
from agent_env.sandbox.runner.no_inductor import compile_eagerly
from agent_env.sandbox.runner.nvidia_tools import find_bad_access, read_counters
from agent_env.sandbox.runner.printing import flush_output, print_line_by_line
from agent_env.sandbox.runner.profiling import profile_kernels
from agent_env.sandbox.runner.progress import show_progress_when_asked

TIMED_S, MOST_CALLS = 0.2, 200
# With fewer in a capture, some versions of CUPTI lose every record.
PROFILED_CALLS = 10


def serve(supervisor: Channel) -> None:
    script = supervisor.receive(Script)
    program = script.program
    module = SUBMISSION_MODULE if program.class_name else SCRIPT_MODULE
    report = ScriptReport()

    def leave(error: BaseException | None = None) -> NoReturn:
        flush_output()
        supervisor.send(report.model_copy(update={"discovered": report_of(builds, error, module=module)}))
        os._exit(0)

    # It holds the device, so it doesn't wait for a compiler. It is started again after the build.
    builds = BuildLog(program.builds, loads=True, on_missing=leave, caches=program.caches)
    try:
        _prepare(program, builds)
        report = _observe(script, module, supervisor)
    except SystemExit as error:
        leave(error if error.code else None)
    except BaseException as error:
        leave(error)
    leave()


def _prepare(program: Program, builds: BuildLog) -> None:
    """As a runner is prepared, so that what works here works there."""
    print_line_by_line()
    install_all(builds)
    show_progress_when_asked()
    compile_eagerly()
    ctypes.CDLL(str(program.support_library), os.RTLD_GLOBAL)
    apply_numeric_policy(program.tf32)
    Path(f"{TASK_MODULE}.py").write_text(program.task, encoding="utf-8")
    sys.path.insert(0, os.getcwd())


def _observe(script: Script, module: str, supervisor: Channel) -> ScriptReport:
    program = script.program
    match script.observer:
        case None:
            _run(program)
            return ScriptReport()
        case "backtrace":
            return find_crash(partial(_run, program), script.executable, program.builds, module)
        case "profiler":
            return _profile(_call_of(program), program.device)
        case "ncu":
            return read_counters(script, supervisor)
        case "compute-sanitizer":
            return find_bad_access(script, supervisor)


def _run(program: Program) -> None:
    if program.class_name:
        _call_of(program)()
    else:
        (path := Path(f"{SCRIPT_MODULE}.py").absolute()).write_text(program.code, encoding="utf-8")
        sys.argv = [path.name]
        forget_triton()
        runpy.run_path(str(path), run_name="__main__")
    # A kernel's prints and its faults only come out once it has ended.
    synchronize(program.device)


def _call_of(program: Program) -> Callable[[], object]:
    task = import_source(TASK_MODULE, program.task)
    return call_of(load_class(program), task, program.device)


def _profile(call: Callable[[], object], device: Device) -> ScriptReport:
    def seconds_for(calls: int) -> float:
        synchronize(device)
        started = time.perf_counter()
        for _ in range(calls):
            call()
        synchronize(device)
        return time.perf_counter() - started

    calls = max(1, min(MOST_CALLS, int(TIMED_S / seconds_for(1))))
    call_us = seconds_for(calls) / calls * 1e6
    profiled = min(calls, PROFILED_CALLS)
    return ScriptReport(call_us=call_us, times=profile_kernels(partial(seconds_for, profiled), profiled, device))
