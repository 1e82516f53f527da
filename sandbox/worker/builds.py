"""Gets a request built: from the cache, or by a builder in a sandboxed process."""

import hashlib
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from agent_env.errors import SetupError
from agent_env.records import Failure, Machine
from agent_env.sandbox.builder import flags
from agent_env.sandbox.builder.job import BuildJob
from agent_env.sandbox.contract.builds import BuildRequest, BuildResult
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.disk_cache import DiskCache
from agent_env.sandbox.contract.rules import DEFAULT_CAPABILITY, DEFAULT_MULTIPROCESSORS
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.exits import failure_of_exit
from agent_env.sandbox.worker.headers import Headers
from agent_env.sandbox.worker.processes import Processes

CACHE_FORMAT = 1
CONTROL_BUILD_S = 600


class Builds:
    def __init__(
        self, processes: Processes, headers: Headers, machine: Machine, backends: dict[str, BuildRequest | None]
    ) -> None:
        """`backends` has each one's control, by its name."""
        self.backends = backends
        self.processes, self.headers, self.toolchain = processes, headers, headers.toolchain
        self.capability = machine.gpu.compute_capability if machine.gpu else DEFAULT_CAPABILITY
        self.multiprocessors = machine.gpu.multiprocessors if machine.gpu else DEFAULT_MULTIPROCESSORS
        self.cache = DiskCache(processes.config.cache / f"builds-{CACHE_FORMAT}", processes.config.cache_mb)
        # The processor counts because of -march=native, and the builder's own text because it shapes the result.
        builder = b"".join(path.read_bytes() for path in _builders_sources())
        # So does the sandbox: a build that was made without one may hold what it read of the user's files.
        self._context = f"{self.toolchain.key} {self.capability} {machine.cpu} {machine.sandbox} ".encode() + builder
        self._context += repr((machine.plugins, machine.languages, self.multiprocessors)).encode()
        self._stock_because: str | None = None

    def check_backends(self) -> None:
        """At the start. A language that alone is broken would have its honest kernels blamed for ending the worker."""
        for name in (name for name, control in self.backends.items() if control):
            try:
                self._check_compilers(BuildRequest(backend=name))
            except WorkerBroken as error:
                raise SetupError(f"the backend {name} is broken: {error}") from error

    def leave_the_fast_path(self, reason: str) -> None:
        self._stock_because = reason
        self._context += b" stock"

    def get(self, request: BuildRequest) -> BuildResult:
        key = hashlib.sha256(self._context + request.key.encode()).hexdigest()
        if result := self._cached(key):
            return result
        try:
            result = self._build_twice_if_in_doubt(request)
        except Failure:
            self._check_compilers(request)
            raise
        if result.stopped_by:  # perhaps only because the machine was slow
            return result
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
        limit_s = self.processes.config.options.limits.build_s
        try:
            result = self._build(request, limit_s)
            if result.outcome != "failed" or result.errors[0].file:
                return result
        except Failure as failure:
            if failure.status != "compile_error":
                raise
        return self._build(request, limit_s)

    def _build(self, request: BuildRequest, limit_s: float) -> BuildResult:
        main_prelude, cuda_prelude = self._preludes(request)
        job = BuildJob(
            request=request,
            toolchain=self.toolchain,
            capability=self.capability,
            multiprocessors=self.multiprocessors,
            headers=self.headers.common,
            main_prelude=main_prelude,
            cuda_prelude=cuda_prelude,
            stock_because=self._stock_because,
        )
        with self.processes.spawn("builder") as process:
            process.channel.deadline = time.monotonic() + limit_s
            try:
                process.channel.send(job)
                result = process.channel.receive(BuildResult)
            except PeerLate:
                raise Failure("timeout", f"The build took more than {limit_s:g} s.", "build") from None
            except ChannelError:
                ending = failure_of_exit(process, "build")
                raise Failure("rejected" if process.exceeded else "compile_error", ending.cause, "build") from None
        if result.outcome != "built" and not result.errors:
            raise Failure("compile_error", "The build gave an empty library.", "build")
        return result

    def _preludes(self, request: BuildRequest) -> list[Path]:
        halves: Sequence[list[str]] = [], []
        with suppress(flags.NeedsStock):
            halves = halves if self._stock_because else flags.flags_of_host_code(request)
        return [self.headers.prelude(flags.header_variant(half, self.toolchain.standard)) for half in halves]

    def _check_compilers(self, like: BuildRequest) -> None:
        kernel = "__global__ void kernel() {}" if like.cuda else ""
        control = BuildRequest(cpp=f"// {secrets.token_hex()}", cuda=kernel, functions=(), with_cuda=bool(kernel))
        if own := self.backends[like.backend]:
            control = own.model_copy(update={"backend": like.backend})
        try:
            errors = [error.message for error in self._build(control, CONTROL_BUILD_S).errors]
        except Failure as failure:
            errors = [failure.cause]
        if errors:
            raise WorkerBroken(f"a known-good source doesn't build: {errors[0]}")


def _builders_sources() -> list[Path]:
    sandbox = Path(flags.__file__).parents[1]
    return sorted([*sandbox.glob("builder/*.py"), *sandbox.glob("backends/*.py")])
