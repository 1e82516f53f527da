"""A backend says how a language's kernels are found, compiled with no GPU, loaded, and recognised when they run."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from agent_env.records import Device
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult, Diagnostic, library_name


class BuildFailed(RuntimeError):
    """A RuntimeError as in stock torch, so that a submission's own `except` clause sees what it expects."""

    def __init__(self, name: str, key: str, reason: str) -> None:
        super().__init__(f"Error building extension '{name}': {reason}")
        self.key = key


@dataclass
class BuildLog:
    """What one pass over a submission has been given, and what it has asked for."""

    results: Mapping[str, BuildResult]
    loads: bool
    """False while builds are only being discovered."""
    on_missing: Callable[[], None] = lambda: None
    requests: dict[str, BuildRequest] = field(default_factory=dict)
    caches: Mapping[str, bytes] = field(default_factory=dict)
    """What each backend that compiles at launch has compiled beforehand, by its name."""


class Backend:
    """Each process that imports a submission makes one of every backend, and installs it, before the import.

    Its module is imported once, before the sandbox closes. It must not start CUDA or a thread then.
    """

    control: ClassVar[BuildRequest | None] = None
    """A request that is known to compile. It is tried at a worker's start, and after an error at no line."""

    def __init__(self, name: str, builds: BuildLog) -> None:
        self.name, self.builds = name, builds
        self.libraries: dict[str, Path] = {}
        """Those that the submission has loaded, by their request's key."""
        self.home = Path.cwd()

    @staticmethod
    def preload() -> None:
        """Imports what a runner would otherwise import while it holds the device. Once, in the zygote."""

    def install(self) -> None:
        """Replace the function through which a submission compiles with one that calls `library`."""

    def needs_gpu(self, source: ast.Module) -> bool:
        """Only chooses a target where none was named."""
        return False

    def precompiles(self, source: ast.Module) -> bool:
        """For a language that compiles at launch: whether `compile` is to get this file and its task, as `files`.

        What it makes of them reaches `install` in `builds.caches`.
        """
        return False

    @staticmethod
    def compile_error(error: BaseException, lines: Sequence[str]) -> Diagnostic | None:
        """If the exception is its compiler's refusal of a kernel. `lines` are those of the submission."""
        return None

    @staticmethod
    def compile(job: BuildJob) -> BuildResult:
        """In a sandboxed process of its own, with no GPU, in an empty folder. The result is cached by the request."""
        return BuildResult.of(errors=[Diagnostic(message=f"{job.request.backend} compiles nothing in advance.")])

    def has_kernel(self, device: Device) -> bool:
        """Whether a kernel in this language may have run. A submission with none in any language is rejected."""
        return bool(self.libraries)

    def jit_kernels(self) -> set[str]:
        """The names of the GPU kernels that were compiled from the submission's text inside the runner.

        Code in a file that `compile` made needs no name: it is known by its bytes.
        """
        return set()

    def launch_error(self) -> str | None:
        """An error that the language's runtime has recorded, and that the submission didn't raise."""
        return None

    def library(self, name: str, request: BuildRequest) -> Path | None:
        """The file that `compile` made of the request. None during discovery, when a stand-in has to do.

        Raises `BuildFailed`. `name` is the submission's own name for the build.
        """
        request = request.model_copy(update={"backend": self.name})
        self.builds.requests[key := request.key] = request
        if not (result := self.builds.results.get(key)):
            self.builds.on_missing()
        elif result.outcome != "built":
            raise BuildFailed(name, key, result.errors[0].message)
        if not (result and self.builds.loads):
            return None
        if key not in self.libraries:
            self.libraries[key] = self.home / library_name(key)
            self.libraries[key].write_bytes(result.library)
        return self.libraries[key]
