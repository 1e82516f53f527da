"""Builds a C++ or CUDA extension: by the fast path, or else as stock torch does."""

from pathlib import Path

from agent_env.records import KernelResources
from agent_env.sandbox.builder.assembly import kept_assembly
from agent_env.sandbox.builder.cutlass import with_cutlass_headers
from agent_env.sandbox.builder.diagnostics import missing_toolkit_part
from agent_env.sandbox.builder.fast import build_fast, undefined_symbols
from agent_env.sandbox.builder.flags import NeedsStock
from agent_env.sandbox.builder.job import BuildJob, CompileFailed
from agent_env.sandbox.builder.stock import build_stock
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult, Diagnostic


def build_extension(job: BuildJob) -> BuildResult:
    job = job.model_copy(update={"request": with_cutlass_headers(job.request)})
    stock_because, library, errors = None, b"", []
    notes: dict[str, object] = {}
    resources: tuple[KernelResources, ...] = ()
    try:
        try:
            built = build_fast(job)
        except NeedsStock as reason:
            stock_because = str(reason)
            built = build_stock(job)
        _check(built.library, job.request)
        library, resources = built.library.read_bytes(), built.resources
        notes = {"warnings": built.warnings, "assembly": kept_assembly(job)}
    except CompileFailed as failure:
        errors = failure.errors
    result = BuildResult.of(library, errors, resources, "stock" if stock_because else "fast", stock_because)
    return result.model_copy(update={"outcome": "toolkit_incomplete"} if missing_toolkit_part(errors) else notes)


def _check(library: Path, request: BuildRequest) -> None:
    # Loading would fail on these, but a machine with no GPU never gets that far.
    for symbol in undefined_symbols(library):
        name, _, parameters = symbol.partition("(")
        if parameters and name in (request.functions or ()):
            message = f"{symbol[:600]} is declared but never defined. The definition must have the same parameters."
            raise CompileFailed([Diagnostic(message=message)])
