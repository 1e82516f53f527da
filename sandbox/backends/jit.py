"""What the languages share that are written in Python, and compiled for the arguments of a kernel's first launch.

A builder rehearses that launch, and the runner gets the language's cache. What it doesn't find there, it compiles.
"""

import ast
import importlib.util
import io
import traceback
import zipfile
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from agent_env.records import KernelResources
from agent_env.sandbox.backends.base import Backend
from agent_env.sandbox.backends.dry_run import dry_run
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.contract.builds import BuildResult, Diagnostic
from agent_env.sandbox.contract.models import describe_error
from agent_env.sandbox.contract.modules import SCRIPT_MODULE, SUBMISSION_MODULE

FILE = f"{SUBMISSION_MODULE}.py"
MAX_MESSAGE_CHARS = 600


@dataclass
class CompiledKernels:
    """Filled in as a dry run goes."""

    count: int = 0
    resources: list[KernelResources] = field(default_factory=list)
    assembly: dict[str, str] = field(default_factory=dict)
    beside: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    """For work that fills the cache, and that the dry run needn't wait for. Its errors are dropped."""


class JitBackend(Backend, ABC):
    package: ClassVar[str]
    """The name by which a submission imports it."""
    cache: ClassVar[str]
    """The folder of its cache, under the home."""

    @staticmethod
    @abstractmethod
    def compile_only(job: BuildJob) -> CompiledKernels:
        """From now on a launch only compiles its kernel."""

    def adopt_cache(self, folder: Path) -> None:
        """Once the builder's files are there."""

    def install(self) -> None:
        if packed := self.builds.caches.get(self.name):
            with suppress(Exception):  # it only saves time
                zipfile.ZipFile(io.BytesIO(packed)).extractall(Path.home() / self.cache)
                self.adopt_cache(Path.home() / self.cache)

    def needs_gpu(self, source: ast.Module) -> bool:
        """By its imports, since the language may not be installed where there is no GPU."""
        names = [alias.name for node in ast.walk(source) if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module or "" for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
        return any(name.partition(".")[0] == self.package for name in names)

    def precompiles(self, source: ast.Module) -> bool:
        return self.needs_gpu(source) and importlib.util.find_spec(self.package) is not None

    @classmethod
    def compile(cls, job: BuildJob) -> BuildResult:
        if not job.request.dry_run:
            return Backend.compile(job)
        kernels = cls.compile_only(job)
        stop = dry_run(job.request.files, job.capability, job.multiprocessors)
        kernels.beside.shutdown()
        error = cls.compile_error(stop, job.request.files[FILE].split("\n")) if stop else None
        result = BuildResult.of(cls._packed_cache(), [error] if error else [], kernels.resources)
        stopped_by = describe_error(stop, SUBMISSION_MODULE) if stop and not error else ""
        return result.model_copy(
            update={"kernels": kernels.count, "assembly": kernels.assembly, "stopped_by": stopped_by}
        )

    @classmethod
    def _packed_cache(cls) -> bytes:
        folder, packed = Path.home() / cls.cache, io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path in filter(Path.is_file, folder.rglob("*")):
                archive.write(path, path.relative_to(folder))
        return packed.getvalue()


def error_inside(error: BaseException, folder: str, functions: tuple[str, ...]) -> Diagnostic | None:
    """For a language that runs a kernel's Python to compile it: an exception from under one of these functions."""
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    if not isinstance(error, Exception) or not any(folder in f.filename and f.name in functions for f in frames):
        return None
    own = [frame.lineno or 0 for frame in frames if Path(frame.filename).stem in (SUBMISSION_MODULE, SCRIPT_MODULE)]
    message = f"{type(chain[-1]).__name__}: {getattr(chain[-1], 'message', chain[-1])}".strip()
    return Diagnostic(message=message[:MAX_MESSAGE_CHARS], file=FILE, line=own[-1] if own else 0)
