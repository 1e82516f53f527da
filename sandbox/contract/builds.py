"""What a submission asks a backend to compile, and the result."""

import hashlib
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field

from agent_env.records import Assembly, Build, KernelResources, Record

# The name that a submission gives its extension is no part of the build: unrelated ones share names.
MODULE_NAME = "extension"
LOAD_INLINE = "load_inline"
MAIN_FILE, CUDA_FILE = "main.cpp", "cuda.cu"
ARCH_LIST = "TORCH_CUDA_ARCH_LIST"


def library_name(key: str) -> str:
    """A backtrace knows a submission's frames by this name."""
    return f"{key[:16]}.so"


class BuildRequest(Record):
    """A backend uses the fields that it needs. `files`, `cflags` and `with_cuda` suit any language."""

    backend: str = LOAD_INLINE
    cpp: str = ""
    cuda: str = ""
    functions: tuple[str, ...] | None = None
    cflags: tuple[str, ...] = ()
    cuda_cflags: tuple[str, ...] = ()
    ldflags: tuple[str, ...] = ()
    include_paths: tuple[str, ...] = ()
    with_cuda: bool = False
    arch_list: str = ""
    """The submission's TORCH_CUDA_ARCH_LIST. Empty means the worker's own GPU."""
    implicit_headers: bool = True
    files: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Sources and headers that the submission wrote, by their path in its scratch folder."""
    compiled_files: tuple[str, ...] = ()
    """The sources of a call of `load`."""
    assembly: Assembly | None = None
    """To come with the result."""
    dry_run: bool = False
    """Then `files` are a submission and its task, which the builder runs. Only the supervisor may ask for that."""

    @property
    def key(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class Diagnostic(Record):
    message: str
    file: str = ""
    line: int = 0


class BuildResult(Record):
    outcome: Literal["built", "failed", "toolkit_incomplete"]
    build: Build
    library: bytes = b""
    errors: tuple[Diagnostic, ...] = ()
    resources: tuple[KernelResources, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    assembly: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """By kernel. The name of none is empty, and that entry says why there is no assembly."""
    kernels: int = Field(default=0, ge=0, lt=1 << 32)
    """How many a dry run compiled."""
    stopped_by: str = ""
    """What cut a dry run short, other than a compiler's error."""

    @classmethod
    def of(
        cls,
        library: bytes = b"",
        errors: Sequence[Diagnostic] = (),
        resources: Sequence[KernelResources] = (),
        path: Literal["fast", "stock"] = "stock",
        stock_because: str | None = None,
    ) -> Self:
        """From the compiled file's bytes, or from the errors. The builder fills in the times."""
        build = Build(path=path, succeeded=bool(library), cached=False, build_s=0, stock_because=stock_because)
        outcome: Literal["built", "failed"] = "built" if library else "failed"
        return cls(outcome=outcome, build=build, library=library, errors=tuple(errors), resources=tuple(resources))
