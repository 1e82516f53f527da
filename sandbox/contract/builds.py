"""A call of load_inline or load, and its result."""

import hashlib
from typing import Literal

from agent_env.records import Build, KernelResources, Record

# The name that a submission gives its extension is no part of the build: unrelated ones share names.
MODULE_NAME = "extension"
MAIN_FILE, CUDA_FILE = "main.cpp", "cuda.cu"


class BuildRequest(Record):
    cpp: str = ""
    cuda: str = ""
    functions: tuple[str, ...] | None = None
    cflags: tuple[str, ...] = ()
    cuda_cflags: tuple[str, ...] = ()
    ldflags: tuple[str, ...] = ()
    include_paths: tuple[str, ...] = ()
    with_cuda: bool = False
    implicit_headers: bool = True
    files: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Sources and headers that the submission wrote, by their path in its scratch folder."""
    compiled_files: tuple[str, ...] = ()
    """The sources of a call of `load`."""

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
