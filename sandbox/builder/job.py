"""What a builder is told, what it makes, and how it fails."""

from pathlib import Path

from agent_env.records import KernelResources, Record
from agent_env.sandbox.builder.toolchain import Toolchain
from agent_env.sandbox.contract.builds import BuildRequest, Diagnostic
from agent_env.sandbox.contract.rules import DEFAULT_MULTIPROCESSORS


class BuildJob(Record):
    request: BuildRequest
    toolchain: Toolchain
    capability: str
    multiprocessors: int = DEFAULT_MULTIPROCESSORS
    headers: Path
    main_prelude: Path
    cuda_prelude: Path
    stock_because: str | None = None

    @property
    def arch_list(self) -> str:
        return self.request.arch_list or self.capability


class BuildOutput(Record):
    library: Path
    resources: tuple[KernelResources, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()


class CompileFailed(Exception):
    def __init__(self, errors: list[Diagnostic]) -> None:
        self.errors = errors
