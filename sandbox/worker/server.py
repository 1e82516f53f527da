"""The supervisor's life: get ready, then serve orders until the caller hangs up."""

import importlib.metadata
import os
import platform
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from agent_env.errors import SetupError
from agent_env.records import GpuSpecs, Machine, Record
from agent_env.sandbox.builder.toolchain import Toolchain
from agent_env.sandbox.contract.channel import Channel, ChannelError
from agent_env.sandbox.contract.messages import Delivery, Hello, Notice, Order, Ready, Refusal, WorkerConfig
from agent_env.sandbox.isolation.refusal import cannot_confine
from agent_env.sandbox.worker.bench import Bench
from agent_env.sandbox.worker.builds import Builds
from agent_env.sandbox.worker.cells import Cells, WorkerBroken
from agent_env.sandbox.worker.cores import Cores
from agent_env.sandbox.worker.headers import Headers
from agent_env.sandbox.worker.pipeline import Pipeline, Workshop
from agent_env.sandbox.worker.proving import fault_of_the_fast_path
from agent_env.sandbox.worker.zygote import Awake


class Server:
    def __init__(self, config: WorkerConfig, caller: Channel, cores: Cores) -> None:
        self.config, self.caller, self.cores = config, caller, cores
        self._sending = threading.Lock()
        self._cells: Cells | None = None

    def serve(self, zygote: Channel, own_users: bool) -> NoReturn:
        """This thread only listens, so that a hang-up ends the worker whatever else is going on."""
        # Process 1 ignores a signal that it doesn't handle, which would hold up an engine that is stopping.
        signal.signal(signal.SIGTERM, lambda *_: self._exit(1))
        pool = ThreadPoolExecutor(self.config.jobs)
        try:
            self.caller.receive(Hello)
            workshop = pool.submit(self._start, zygote, own_users, self.caller.receive_fds(2))
            while True:
                pool.submit(self._score, workshop.result, self.caller.receive(Order), time.monotonic())
        except ChannelError:
            self._exit(0)

    def _start(self, zygote: Channel, own_users: bool, lock_fds: list[int]) -> Workshop:
        try:
            awake = zygote.receive(Awake, Refusal)
            if isinstance(awake, Refusal):
                raise SetupError(awake.reason)
            config, toolchain = self.config, awake.toolchain
            (config.cache / "headers").mkdir(parents=True, exist_ok=True)
            cells = self._cells = Cells(config, zygote, toolchain, own_users, self.cores)
            try:
                cells.spawn("scout").end()
            except SetupError as error:
                raise cannot_confine(config.sandbox, error) from error
            machine = self._describe(toolchain, _probe(cells, toolchain) if config.gpu_uuid else None)
            headers = Headers(toolchain, config.cache / "headers", config.prebuilt_headers, self._notify)
            bench = Bench(cells, machine, lock_fds, headers.support_library, self._notify)
            workshop = Workshop(machine, cells, Builds(cells, headers, machine), bench)
            if not toolchain.is_tried and (fault := fault_of_the_fast_path(workshop)):
                reason = f"the fast build fails a known kernel on torch {toolchain.torch_version}"
                workshop.builds.leave_the_fast_path(reason)
                self._notify(f"Builds will take a minute each, since {reason}: {' '.join(fault.split())[:300]}")
            self._send(Ready(machine=machine))
            return workshop
        except BaseException as error:
            self._give_up(error)

    def _score(self, workshop: Callable[[], Workshop], order: Order, received: float) -> None:
        try:
            self._send(Delivery(number=order.number, verdict=Pipeline(workshop(), order, received).run()))
        except BaseException as error:
            self._give_up(error)

    def _describe(self, toolchain: Toolchain, gpu: GpuSpecs | None) -> Machine:
        named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return Machine(
            sandbox=self.config.sandbox,
            gpu=gpu,
            cpu=named[1] if named else platform.machine(),
            torch=toolchain.torch_version,
            compiler=toolchain.compiler_version,
            cuda=toolchain.nvcc_version,
            driver=self.config.gpu_driver if gpu else None,
            triton=_triton_version(),
        )

    def _notify(self, text: str) -> None:
        self._send(Notice(text=text))

    def _send(self, message: Record) -> None:
        with self._sending:
            self.caller.send(message)

    def _give_up(self, error: BaseException) -> NoReturn:
        try:
            expected = isinstance(error, SetupError | WorkerBroken | OSError)
            if not expected:
                traceback.print_exception(error, file=sys.stderr)
            self._send(Refusal(reason=str(error) if expected else f"the worker failed: {error!r}"))
        finally:
            self._exit(1)

    def _exit(self, code: int) -> NoReturn:
        try:
            # In a sandbox the kernel does this, when process 1 ends.
            if self._cells and self.config.sandbox == "none":
                self._cells.end_all()
        finally:
            os._exit(code)


def _triton_version() -> str | None:
    """Nightly builds of torch bring it under another name."""
    names = ("triton", "pytorch-triton")
    return next((each.version for name in names for each in importlib.metadata.distributions(name=name)), None)


def _probe(cells: Cells, toolchain: Toolchain) -> GpuSpecs | None:
    if not toolchain.torch_has_cuda:
        return None
    if not toolchain.cuda_home:
        raise SetupError("no CUDA compiler: nvcc is not on the PATH. Install the CUDA toolkit, or set CUDA_HOME.")
    with cells.spawn("probe", on_gpu=True) as cell:
        answer = cell.channel.receive(GpuSpecs, Refusal)
    if isinstance(answer, Refusal):
        raise SetupError(answer.reason)
    return answer
