"""The supervisor's life: get ready, then run jobs until the caller hangs up."""

import itertools
import os
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NoReturn

from agent_env.errors import SetupError
from agent_env.jobs import JOBS
from agent_env.records import Record
from agent_env.sandbox.contract.caller import (
    Hello,
    JobRequest,
    JobResponse,
    Notice,
    ProfileRequest,
    ProfileResponse,
    Ready,
    WorkerConfig,
)
from agent_env.sandbox.contract.channel import Channel, ChannelError
from agent_env.sandbox.contract.messages import Refusal
from agent_env.sandbox.contract.slots import background_threads
from agent_env.sandbox.isolation.enclosure import Enclosure
from agent_env.sandbox.isolation.refusal import cannot_confine
from agent_env.sandbox.worker.background import Background
from agent_env.sandbox.worker.builds import Builds
from agent_env.sandbox.worker.context import WorkerContext
from agent_env.sandbox.worker.device_lock import DeviceLock
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.evaluations import Evaluator
from agent_env.sandbox.worker.headers import Headers
from agent_env.sandbox.worker.judges import Judges
from agent_env.sandbox.worker.machine import inspect_machine
from agent_env.sandbox.worker.neighbours import Neighbours
from agent_env.sandbox.worker.pipeline import run_job
from agent_env.sandbox.worker.processes import Processes
from agent_env.sandbox.worker.profiles import Profiles
from agent_env.sandbox.worker.rates import DeviceRates, measure_rates
from agent_env.sandbox.worker.self_test import fault_of_the_fast_path
from agent_env.sandbox.worker.tracing import operators_of, require_sampling
from agent_env.sandbox.worker.zygote import ZygoteReady

# More than the jobs that a caller sends at once. The seats bound how many of them are at work.
THREADS_PER_SEAT = 8


class Supervisor:
    def __init__(self, config: WorkerConfig, caller: Channel) -> None:
        self.config, self.caller = config, caller
        self._sending = threading.Lock()
        self._processes: Processes | None = None
        self._numbers = itertools.count()
        self._asked: dict[int, Future[bytes | None]] = {}

    def serve(self, zygote: Channel, enclosure: Enclosure) -> NoReturn:
        """This thread only listens, so that a hang-up ends the worker whatever else is going on."""
        # Process 1 ignores a signal that it doesn't handle, which would hold up an engine that is stopping.
        # In a thread, since the signal may interrupt this one while it holds a lock that ending needs.
        signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=self._exit, args=[1]).start())
        pool = ThreadPoolExecutor(THREADS_PER_SEAT * self.config.jobs)
        try:
            self.caller.receive(Hello)
            worker = pool.submit(self._start, zygote, enclosure, self.caller.receive_fds(2))
            while True:
                message = self.caller.receive(JobRequest, ProfileResponse)
                if isinstance(message, JobRequest):
                    pool.submit(self._run, worker, message, time.monotonic())
                else:
                    self._asked.pop(message.number).set_result(message.entry)
        except ChannelError:
            self._exit(0)

    def _start(self, zygote: Channel, enclosure: Enclosure, lock_fds: list[int]) -> WorkerContext:
        try:
            ready = zygote.receive(ZygoteReady, Refusal)
            if isinstance(ready, Refusal):
                raise SetupError(ready.reason)
            worker = self._make_context(ready, zygote, enclosure, lock_fds)
            worker.builds.check_backends()
            if not ready.toolchain.is_tried and (fault := fault_of_the_fast_path(worker, self.config.options.limits)):
                reason = f"the fast build fails a known kernel on torch {ready.toolchain.torch_version}"
                worker.builds.leave_the_fast_path(reason)
                self._notify(f"Builds will take a minute each, since {reason}: {' '.join(fault.split())[:300]}")
            self._send(Ready(machine=worker.machine))
            return worker
        except BaseException as error:
            self._give_up(error)

    def _make_context(
        self, ready: ZygoteReady, zygote: Channel, enclosure: Enclosure, lock_fds: list[int]
    ) -> WorkerContext:
        config, toolchain = self.config, ready.toolchain
        (config.cache / "headers").mkdir(parents=True, exist_ok=True)
        processes = self._processes = Processes(config, zygote, toolchain, enclosure)
        try:
            first = processes.spawn("discovery")
        except SetupError as error:
            raise cannot_confine(config.sandbox, error) from error
        with first:
            require_sampling(first)
        if enclosure.notice:
            self._notify(enclosure.notice)
        machine = inspect_machine(processes, toolchain, ready.plugins)
        headers = Headers(toolchain, config.cache / "headers", config.prebuilt_headers, self._notify)
        processes.pause.share_with(Neighbours(lock_fds[0]))
        evaluator = Evaluator(processes, headers.support_library, operators_of(toolchain))
        profiles = Profiles(machine, config.options.limits, self._ask_store)
        rates = DeviceRates(machine, self._ask_store, partial(measure_rates, processes))
        judges = Judges(machine, evaluator, profiles, rates)

        def after_turn(task_goes_on: bool) -> None:
            if not task_goes_on:
                judges.rest()
            evaluator.runners.settle()

        return WorkerContext(
            machine=machine,
            processes=processes,
            builds=Builds(processes, headers, machine, ready.backends),
            profiles=profiles,
            seats=threading.Semaphore(config.jobs),
            background=Background(background_threads(config), self._give_up),
            notify=self._notify,
            lock=DeviceLock(lock_fds, after_turn, self._notify),
            judges=judges,
            evaluator=evaluator,
        )

    def _run(self, worker: Future[WorkerContext], request: JobRequest, received: float) -> None:
        try:
            job = JOBS[request.kind].model_validate_json(request.job)
            result = run_job(job, worker.result(), self.config.options, received)
            self._send(JobResponse(number=request.number, result=result.model_dump_json()))
        except BaseException as error:
            self._give_up(error)

    def _ask_store(self, key: str, offer: bytes | None) -> bytes | None:
        self._asked[number := next(self._numbers)] = answer = Future[bytes | None]()
        self._send(ProfileRequest(number=number, key=key, offer=offer))
        return answer.result()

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
            if self._processes:
                self._processes.end_all()
        finally:
            os._exit(code)
