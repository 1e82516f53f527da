"""A backend from outside the package: plain C, as `c_backend.compile_c(source)`."""

import ctypes
import re
import subprocess
from pathlib import Path
from unittest.mock import MagicMock

from agent_env.sandbox.backends.base import Backend
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult, Diagnostic

FILE = "kernel.c"


class C(Backend):
    control = BuildRequest(files={FILE: "void nothing(void) {}"})

    def install(self):
        globals()["compile_c"] = self.compile_c

    def compile_c(self, source):
        library = self.library("kernel", BuildRequest(files={FILE: source}))
        return ctypes.CDLL(library) if library else MagicMock()

    @staticmethod
    def compile(job):
        Path(FILE).write_text(job.request.files[FILE])
        command = [job.toolchain.compiler, "-x", "c", "-O2", "-shared", "-fPIC", FILE, "-o", "kernel.so"]
        done = subprocess.run(command, capture_output=True, text=True)
        if not done.returncode:
            return BuildResult.of(Path("kernel.so").read_bytes())
        found = re.findall(rf"{FILE}:(\d+):\d+: error: (.*)", done.stderr)
        errors = [Diagnostic(message=message, file=FILE, line=int(line)) for line, message in found]
        return BuildResult.of(errors=errors or [Diagnostic(message=done.stderr)])
