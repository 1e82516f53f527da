"""A builder: one sandboxed process that has a backend compile one request."""

import os
import time

from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.backends.registry import backends, install_all
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.contract.builds import BuildResult, Diagnostic
from agent_env.sandbox.contract.channel import Channel

MAX_LIBRARY_BYTES = 32 << 20


def serve(supervisor: Channel) -> None:
    job, started = supervisor.receive(BuildJob), time.monotonic()
    if job.request.dry_run:
        # The submission will be imported here, and its other builds have builders of their own.
        install_all(BuildLog({}, loads=False))
    result = backends()[job.request.backend].compile(job)
    if len(result.library) > MAX_LIBRARY_BYTES:
        too_large = Diagnostic(message=f"the library is larger than {MAX_LIBRARY_BYTES >> 20} MiB")
        result = BuildResult.of(errors=[too_large], path=result.build.path, stock_because=result.build.stock_because)
    build = result.build.model_copy(update={"build_s": time.monotonic() - started, "cpu_s": sum(os.times()[:4])})
    supervisor.send(result.model_copy(update={"build": build}))
