"""Gets a request built: from the cache, or by a builder in a cell of its own."""

import hashlib
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from agent_env.records import Machine
from agent_env.sandbox.builder import flags
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.disk_cache import DiskCache
from agent_env.sandbox.contract.rules import DEFAULT_CAPABILITY
from agent_env.sandbox.worker.cells import Cells, WorkerBroken
from agent_env.sandbox.worker.headers import Headers
from agent_env.sandbox.worker.outcomes import Decided, death_of

CACHE_FORMAT = 1
CONTROL_BUILD_S = 600


class Builds:
    def __init__(self, cells: Cells, headers: Headers, machine: Machine) -> None:
        self.cells, self.headers, self.toolchain = cells, headers, headers.toolchain
        self.capability = machine.gpu.compute_capability if machine.gpu else DEFAULT_CAPABILITY
        self.cache = DiskCache(cells.config.cache / f"builds-{CACHE_FORMAT}", cells.config.cache_mb)
        # The processor counts because of -march=native, and the builder's own text because it shapes the result.
        builder = b"".join(path.read_bytes() for path in sorted(Path(flags.__file__).parent.glob("*.py")))
        # So does the sandbox: a build that was made without one may hold what it read of the user's files.
        self._context = f"{self.toolchain.key} {self.capability} {machine.cpu} {machine.sandbox} ".encode() + builder
        self._stock_because: str | None = None

    def leave_the_fast_path(self, reason: str) -> None:
        self._stock_because = reason
        self._context += b" stock"

    def get(self, request: BuildRequest) -> BuildResult:
        key = hashlib.sha256(self._context + request.key.encode()).hexdigest()
        if result := self._cached(key):
            return result
        try:
            result = self._build_twice_if_in_doubt(request)
        except Decided:
            self._check_compilers(request)
            raise
        # An error at a line of the submission is its own. Any other may be a passing fault of this machine.
        if result.outcome == "built" or (result.outcome == "failed" and result.errors[0].file):
            self.cache.add(key, result.model_dump_json().encode())
        elif result.outcome == "failed":
            self._check_compilers(request)
        return result

    def _cached(self, key: str) -> BuildResult | None:
        if (data := self.cache.get(key)) is None:
            return None
        try:
            result = BuildResult.model_validate_json(data)
        except ValidationError:
            self.cache.discard(key)
            return None
        build = result.build.model_copy(update={"cached": True, "build_s": 0.0, "cpu_s": 0.0})
        return result.model_copy(update={"build": build})

    def _build_twice_if_in_doubt(self, request: BuildRequest) -> BuildResult:
        """A failure at no line of the source may be a builder or a compiler that was killed from outside."""
        limit_s = self.cells.config.limits.build_s
        try:
            result = self._build(request, limit_s)
            if result.outcome != "failed" or result.errors[0].file:
                return result
        except Decided as failure:
            if failure.status != "compile_error":
                raise
        return self._build(request, limit_s)

    def _build(self, request: BuildRequest, limit_s: float) -> BuildResult:
        job = BuildJob(
            request=request,
            toolchain=self.toolchain,
            capability=self.capability,
            headers=self.headers.common,
            main_prelude=self._prelude(flags.host_flags, request.cflags),
            cuda_prelude=self._prelude(flags.host_half_flags, request.cuda_cflags if request.cuda else ()),
            stock_because=self._stock_because,
        )
        with self.cells.spawn("builder") as cell:
            cell.channel.deadline = time.monotonic() + limit_s
            try:
                cell.channel.send(job)
                result = cell.channel.receive(BuildResult)
            except PeerLate:
                raise Decided("timeout", "build", f"The build took more than {limit_s:g} s.") from None
            except ChannelError:
                death = death_of(cell, "build")
                raise Decided("rejected" if cell.breach else "compile_error", "build", death.cause) from None
        if result.outcome != "built" and not result.errors:
            raise Decided("compile_error", "build", "The build gave an empty library.")
        return result

    def _prelude(self, read: Callable[[Sequence[str]], list[str]], given: Sequence[str]) -> Path:
        variant: tuple[str, ...] = ()
        with suppress(flags.NeedsStock):
            variant = flags.header_variant(read(() if self._stock_because else given), self.toolchain.standard)
        return self.headers.prelude(variant)

    def _check_compilers(self, like: BuildRequest) -> None:
        kernel = "__global__ void kernel() {}" if like.cuda else ""
        control = BuildRequest(cpp=f"// {secrets.token_hex()}", cuda=kernel, functions=(), with_cuda=bool(kernel))
        try:
            errors = [error.message for error in self._build(control, CONTROL_BUILD_S).errors]
        except Decided as failure:
            errors = [failure.cause]
        if errors:
            raise WorkerBroken(f"a known-good source doesn't build: {errors[0]}")
