"""A builder: one confined process that serves one request."""

import os
import time
from pathlib import Path
from typing import Literal

from agent_env.records import Build, KernelResources
from agent_env.sandbox.builder.diagnostics import missing_toolkit_part
from agent_env.sandbox.builder.fast import build_fast, undefined_symbols
from agent_env.sandbox.builder.flags import NeedsStock
from agent_env.sandbox.builder.job import BuildJob, CompileFailed
from agent_env.sandbox.builder.stock import build_stock
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult, Diagnostic
from agent_env.sandbox.contract.channel import Channel

MAX_LIBRARY_BYTES = 32 << 20


def serve(supervisor: Channel) -> None:
    supervisor.send(build(supervisor.receive(BuildJob)))


def build(job: BuildJob) -> BuildResult:
    started = time.monotonic()
    stock_because, library, errors = None, b"", []
    resources: tuple[KernelResources, ...] = ()
    try:
        try:
            built = build_fast(job)
        except NeedsStock as reason:
            stock_because = str(reason)
            built = build_stock(job)
        _check(built.library, job.request)
        library, resources = built.library.read_bytes(), built.resources
    except CompileFailed as failure:
        errors = failure.errors
    outcome: Literal["built", "failed", "toolkit_incomplete"] = "built" if library else "failed"
    record = Build(
        path="stock" if stock_because else "fast",
        succeeded=bool(library),
        cached=False,
        build_s=time.monotonic() - started,
        cpu_s=sum(os.times()[:4]),
        stock_because=stock_because,
    )
    if missing_toolkit_part(errors):
        outcome = "toolkit_incomplete"
    return BuildResult(outcome=outcome, build=record, library=library, errors=tuple(errors), resources=resources)


def _check(library: Path, request: BuildRequest) -> None:
    if library.stat().st_size > MAX_LIBRARY_BYTES:
        raise CompileFailed([Diagnostic(message=f"the library is larger than {MAX_LIBRARY_BYTES >> 20} MiB")])
    # Loading would fail on these, but a machine with no GPU never gets that far.
    for symbol in undefined_symbols(library):
        name, _, parameters = symbol.partition("(")
        if parameters and name in (request.functions or ()):
            message = f"{symbol[:600]} is declared but never defined. The definition must have the same parameters."
            raise CompileFailed([Diagnostic(message=message)])
