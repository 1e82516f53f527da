"""The supervisor's part of a traced round: it samples the runner, reads its trace, and draws up the account."""

import os
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from agent_env.errors import SetupError
from agent_env.sandbox.attribution.account import UNTRACED, ObservedRound, account_of, unexplained
from agent_env.sandbox.attribution.binaries import Binaries, Code
from agent_env.sandbox.attribution.sampler import Sampler, Tick
from agent_env.sandbox.attribution.trace import TraceMemory
from agent_env.sandbox.builder.toolchain import Toolchain
from agent_env.sandbox.contract.accounts import Account, StartTracing, StopTracing
from agent_env.sandbox.contract.messages import Program
from agent_env.sandbox.isolation import linux
from agent_env.sandbox.worker.processes import SandboxedProcess

OTHER_CONTEXT = "another process with CUDA"
LEAST_SHARE_OF_INTERVAL = 0.25


class Tracing:
    """Of one runner."""

    def __init__(self, runner: SandboxedProcess, program: Program, known_operators: Collection[str]) -> None:
        self._runner, self._program, self._known_operators = runner, program, known_operators
        self.memory = TraceMemory()
        self._other_cores = os.sched_getaffinity(0) - set(runner.policy.cores)
        self._thread, self._done = ThreadPoolExecutor(1, initializer=self._move_aside), threading.Event()
        self._round: tuple[Sampler, Future[list[Tick]]] | None = None

    def start(self, request: StartTracing) -> None:
        self.memory.announce_round()
        self._done.clear()
        sampler = Sampler(self._runner.pid, request.interval_us / 1e6, shares_a_core=not self._other_cores)
        started = threading.Event()
        self._round = sampler, self._thread.submit(self._sample, sampler, started)
        self._round[1].add_done_callback(lambda _: started.set())
        started.wait()

    def stop(self, request: StopTracing) -> Account:
        assert self._round
        self._done.set()
        sampler, sampling = self._round
        pid, policy, on_gpu = self._runner.pid, self._runner.policy, self._program.device == "cuda"
        builds = [each.library for key, each in self._program.builds.items() if key not in self._program.foreign_builds]
        read_only = (*policy.readable, *policy.headers)
        try:
            ticks = [tick for tick in sampling.result() if request.began_ns <= tick.at_ns <= request.ended_ns]
            binaries = {
                each: Binaries(each, builds, read_only, lambda: as_user_of(self._runner))
                for each in {pid, *sampler.pids}
            }
        except OSError:
            return unexplained(UNTRACED, request.call_us)
        if not (trace := self.memory.read(request.began_ns, request.ended_ns)):
            return unexplained(UNTRACED, request.call_us)
        # Its kernels would be in no record. One that has ended may have had CUDA too.
        if on_gpu and any(each.has_cuda or not each.mappings for other, each in binaries.items() if other != pid):
            return unexplained(OTHER_CONTEXT, request.call_us)

        @cache
        def code_at(pid: int, address: int) -> Code:
            return binaries[pid].at(address)

        cpu_us = (trace.cpu_ns + sampler.others_cpu_ns) / 1e3
        observed = ObservedRound(
            trace=trace,
            ticks=ticks,
            # The runner's figure is the more exact, but must not make samples count for nothing.
            tick_us=max(cpu_us / max(1, len(ticks)), LEAST_SHARE_OF_INTERVAL * sampler.interval_s * 1e6),
            calls=request.calls,
            on_gpu=on_gpu,
            pid=pid,
            code_at=code_at,
            jit_kernels=request.jit_kernels,
            known_operators=self._known_operators,
        )
        return account_of(observed)

    def close(self) -> None:
        self._done.set()
        self._thread.shutdown()
        self.memory.close()

    def _move_aside(self) -> None:
        linux.wake_promptly()
        if self._other_cores:
            os.sched_setaffinity(0, self._other_cores)

    def _sample(self, sampler: Sampler, started: threading.Event) -> list[Tick]:
        with as_user_of(self._runner):
            return sampler.run(started, self._done)


@contextmanager
def as_user_of(process: SandboxedProcess) -> Iterator[None]:
    """For this thread's access to files. A container's root may not look into another user's process."""
    if process.policy.uid is None:
        yield
        return
    group = linux.call("setfsgid", process.policy.gid)
    user = linux.call("setfsuid", process.policy.uid)
    try:
        yield
    finally:
        linux.call("setfsuid", user)
        linux.call("setfsgid", group)


def require_sampling(process: SandboxedProcess) -> None:
    for name in ("syscall", "schedstat"):
        try:
            with as_user_of(process):
                Path(f"/proc/{process.pid}/{name}").read_bytes()
        except OSError as error:
            raise SetupError(
                f"can't tell whose code a submission runs, since /proc/PID/{name} of a child process can't be read "
                f"({error.strerror}). That needs a real Linux kernel, and kernel.yama.ptrace_scope at 0 or 1."
            ) from error


def operators_of(toolchain: Toolchain) -> frozenset[str]:
    """Their names, from torch's headers, which no submission can add to."""
    return frozenset(name.removesuffix(".h") for name in os.listdir(Path(toolchain.include_paths[0], "ATen/ops")))
