"""Triton and Gluon."""

import gc
import importlib
import json
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agent_env.records import Device
from agent_env.sandbox.backends import triton_builder
from agent_env.sandbox.backends.jit import FILE, MAX_MESSAGE_CHARS, CompiledKernels, JitBackend, error_inside
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.contract.builds import Diagnostic


class Triton(JitBackend):
    package, cache = "triton", triton_builder.CACHE

    @staticmethod
    def preload() -> None:
        with suppress(Exception):  # a submission that needs it meets the same error
            importlib.import_module("triton.compiler.code_generator")

    @staticmethod
    def compile_only(job: BuildJob) -> CompiledKernels:
        return triton_builder.compile_only(job)

    def adopt_cache(self, folder: Path) -> None:
        # A kernel's list of files has the builder's paths.
        for group in folder.glob("*/__grp__*"):
            names = json.loads(group.read_text())["child_paths"]
            group.write_text(json.dumps({"child_paths": {name: str(group.with_name(name)) for name in names}}))
        triton_builder.use_private_cache()

    @staticmethod
    def compile_error(error: BaseException, lines: Sequence[str]) -> Diagnostic | None:
        """Triton wraps an error once for each function that led to it. The last of the submission's has the line."""
        if not (triton := sys.modules.get("triton")) or not hasattr(triton, "CompilationError"):
            return None
        if isinstance(error, triton.runtime.errors.PTXASError):
            return Diagnostic(message=str(error).partition("Repro command")[0].strip()[-MAX_MESSAGE_CHARS:])
        if not isinstance(error, triton.CompilationError):
            return _error_in_a_name(error, lines) or _error_of_a_pass(error)
        line, message = 0, ""
        link: BaseException | None = error
        while isinstance(link, triton.CompilationError):
            line = _line_of(link.src or "", getattr(link.node, "lineno", 1), lines) or line
            message, link = link.error_message or message, link.__cause__
        message = f"{type(link).__name__}: {link}" if link else message
        return Diagnostic(message=message[:MAX_MESSAGE_CHARS], file=FILE, line=line)

    def has_kernel(self, device: Device) -> bool:
        return any(Path.home().glob(f"{self.cache}/*"))

    def jit_kernels(self) -> set[str]:
        """Not those of an installed package, which a submission may call as it would any library."""
        if not (jit := sys.modules.get("triton.runtime.jit")):
            return set()
        functions = [each for each in gc.get_objects() if issubclass(type(each), jit.JITFunction)]
        own = [each for each in functions if "-packages/" not in each.fn.__code__.co_filename]
        # A function may give each of its variants a name.
        caches = [cache[0] for function in own for cache in getattr(function, "device_caches", {}).values()]
        return {each.__name__ for each in own} | {kernel.name for cache in caches for kernel in cache.values()}


def forget_triton() -> None:
    """So that it is imported afresh, and heeds a TRITON_INTERPRET that is set first. Its native library can't be."""
    for name in [name for name in sys.modules if re.match(r"triton($|\.(?!_C))", name)]:
        del sys.modules[name]


def _error_in_a_name(error: BaseException, lines: Sequence[str]) -> Diagnostic | None:
    """Triton looks up a kernel's global names before it compiles, and doesn't wrap what that raises."""
    source, line = "", 0
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") != "triton.runtime.jit":
            continue
        if frame.f_code.co_name == "cache_key":
            source = frame.f_locals["self"].src
        elif at := getattr(frame.f_locals.get("node"), "lineno", 0):
            line = _line_of(source, at, lines) or line
    message = f"{type(error).__name__}: {error}"[:MAX_MESSAGE_CHARS]
    return Diagnostic(message=message, file=FILE, line=line) if line and isinstance(error, Exception) else None


def _error_of_a_pass(error: BaseException) -> Diagnostic | None:
    """MLIR's errors name no line, so the launch's is given."""
    return error_inside(error, "triton/compiler/", ("compile",)) if isinstance(error, RuntimeError) else None


def _line_of(function: str, line: int, lines: Sequence[str]) -> int:
    """Where a line of a function's source stands in the file, or 0 if that function is a library's."""
    wanted, stripped = [each.strip() for each in function.split("\n")[:line]], [each.strip() for each in lines]
    return next((at + line for at in range(len(lines)) if function and stripped[at : at + line] == wanted), 0)
