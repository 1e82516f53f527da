"""Runs code that has crashed once more, in a child process, and finds the line at which it does."""

import ctypes
import faulthandler
import os
import re
import signal
import subprocess
from collections.abc import Callable, Collection
from pathlib import Path

from agent_env.sandbox.contract.builds import CUDA_FILE, MAIN_FILE, Diagnostic, library_name
from agent_env.sandbox.contract.scripts import ScriptReport

HANDLER = Path(__file__).with_name("crash_handler.cpp").read_text()
OWN_LINE = re.compile(rf"({re.escape(MAIN_FILE)}|{re.escape(CUDA_FILE)}):([1-9]\d*)")
FIRST_PAGE = 4096
CAUSES = {
    signal.SIGSEGV: "an access to memory that it doesn't own",
    signal.SIGBUS: "an access to memory that it doesn't own",
    signal.SIGFPE: "an integer division by zero, or one that overflows",
    signal.SIGILL: "an illegal instruction, as where a function ends without its return",
    signal.SIGABRT: "an abort",
}


def find_crash(work: Callable[[], object], compiler: str, keys: Collection[str], module: str) -> ScriptReport:
    native, python, handler = (Path.cwd() / name for name in ("native.trace", "python.trace", "crash_handler.so"))
    subprocess.run([compiler, "-shared", "-fPIC", "-xc++", "-", "-o", handler], input=HANDLER, text=True, check=True)
    with native.open("w") as native_file, python.open("w") as python_file:
        if not (child := os.fork()):
            try:
                faulthandler.enable(python_file)
                ctypes.CDLL(str(handler)).agent_env_report_crashes(native_file.fileno())
                work()
            finally:
                os._exit(0)
    number = -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if number not in CAUSES or not (lines := native.read_text().splitlines()):
        return ScriptReport()
    is_null = number == signal.SIGSEGV and 0 <= int(lines[0], 16) < FIRST_PAGE
    cause = "an access through a null pointer" if is_null else CAUSES[signal.Signals(number)]
    function, key, place = _own_frame(lines[1:], keys)
    message = f"{cause}, in {function}" if function else cause
    if place:
        return ScriptReport(fault=Diagnostic(message=message, file=place[1], line=int(place[2])), faulty_build=key)
    called = re.search(rf'({module}\.py)", line (\d+)', python.read_text(errors="replace"))
    return ScriptReport(fault=Diagnostic(message=message, file=called[1], line=int(called[2])) if called else None)


def _own_frame(frames: list[str], keys: Collection[str]) -> tuple[str, str, re.Match[str] | None]:
    """The innermost that is in the submission's own text. Without line tables, the innermost in one of its builds."""
    innermost = ""
    for offset, _, path in (frame.partition(" ") for frame in frames):
        if not (key := next((key for key in keys if Path(path).name == library_name(key)), None)):
            continue
        found = subprocess.run(["addr2line", "-Cfie", path, offset], capture_output=True, text=True).stdout.splitlines()
        for signature, place in zip(found[::2], found[1::2], strict=False):
            function = signature.partition("(")[0].strip("?")[:100]
            innermost = innermost or function
            if own := OWN_LINE.search(place):
                return function, key, own
    return innermost, "", None
