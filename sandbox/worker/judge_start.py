"""Starts a judge's process, which admits its task unless it is given an earlier admission."""

import time

from agent_env.records import Task
from agent_env.sandbox.contract.channel import ChannelError, PeerLate
from agent_env.sandbox.contract.messages import Admit, Admitted, Describe, Described, JudgeFailed, Trying
from agent_env.sandbox.contract.rates import Rates
from agent_env.sandbox.worker.exits import failure_of_exit
from agent_env.sandbox.worker.processes import Processes, SandboxedProcess
from agent_env.sandbox.worker.profiles import TaskSetup
from agent_env.sandbox.worker.tensor_files import tensor_file_fds

MAX_FATAL_DRAWS = 8


def init_args_of(task: Task, processes: Processes) -> bytes:
    """The task's pickled constructor arguments, found without the device."""
    with processes.spawn("judge") as process:
        process.channel.deadline = time.monotonic() + processes.config.options.limits.task_s
        try:
            process.channel.send(Describe(source=task.source))
            answer = process.channel.receive(Described, JudgeFailed)
        except ChannelError:
            answer = JudgeFailed.because("it crashes or hangs when it is imported")
    if isinstance(answer, JudgeFailed):
        raise answer.failure
    return answer.pickled_init_args


def start_judge(
    setup: TaskSetup, admission: bytes | None, processes: Processes, rates: Rates | None
) -> SandboxedProcess | JudgeFailed:
    """A kind of draw that ends the judge is left out by the next one."""
    fatal: list[str] = []
    while True:
        request = Admit(
            source=setup.task.source,
            device=setup.device,
            tf32=setup.tf32,
            fatal_draws=tuple(fatal),
            admission=admission,
            rates=rates,
        )
        with tensor_file_fds(setup.task, processes.config) as fds:
            process = processes.spawn("judge", on_gpu=setup.device == "cuda")
            failed, trying = _admit(process, request, fds, processes.config.options.limits.task_s)
        if not failed:
            return process
        process.end()
        if not trying or failed.out_of_memory or len(fatal) == MAX_FATAL_DRAWS:
            return failed
        fatal.append(trying)


def _admit(
    process: SandboxedProcess, request: Admit, fds: list[int], limit_s: float
) -> tuple[JudgeFailed | None, str | None]:
    """With the kind of draw that it was trying."""
    process.channel.deadline, trying = time.monotonic() + limit_s, None
    try:
        process.channel.send(request, fds)
        while isinstance(answer := process.channel.receive(Trying, Admitted, JudgeFailed), Trying):
            trying = answer.draw
        return answer if isinstance(answer, JudgeFailed) else None, trying
    except PeerLate:
        return JudgeFailed.because(f"admitting it took more than {limit_s:g} s"), None
    except ChannelError:
        return JudgeFailed.because(failure_of_exit(process, "task").cause), trying
