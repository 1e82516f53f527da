"""A runner: one process that holds one model, and makes the calls that the judge asks for."""

import os
from typing import NoReturn

import torch

from agent_env.sandbox.backends.base import BuildLog
from agent_env.sandbox.backends.registry import install_all
from agent_env.sandbox.contract.channel import Channel
from agent_env.sandbox.contract.messages import Load, Program, Round
from agent_env.sandbox.runner.loading import report_of
from agent_env.sandbox.runner.no_inductor import compile_eagerly
from agent_env.sandbox.runner.printing import flush_output
from agent_env.sandbox.runner.progress import show_progress_when_asked
from agent_env.sandbox.runner.rounds import Runner


def warm_up(on_gpu: bool) -> bool:
    """Before it has a submission, and while the device is not being timed. False if the GPU can't be used just now."""
    try:
        torch.zeros(1, device="cuda" if on_gpu else "cpu").neg_().item()
    except RuntimeError:
        return False
    return True


def serve(supervisor: Channel, judge: Channel) -> None:
    program = supervisor.receive(Program)
    trace_fd = supervisor.receive_fds(1)[0] if program.traced else None

    def leave(error: BaseException | None = None) -> NoReturn:
        # The supervisor only listens once the judge is done, and this may not fit in the socket's buffer.
        flush_output()
        judge.close()
        supervisor.send(report_of(builds, error))
        os._exit(0)

    # A runner holds the device, so it doesn't wait for a compiler. It is started again after the build.
    builds = BuildLog(program.builds, loads=True, on_missing=leave, caches=program.caches)
    backends = install_all(builds)
    show_progress_when_asked()
    if program.form in ("eager", "eager_graph"):
        compile_eagerly()
    try:
        runner = Runner(program, backends, judge, trace_fd)
        while True:
            request = judge.receive(Round, Load)
            runner.load(request) if isinstance(request, Load) else runner.run_round(request)
    except BaseException as error:
        leave(error)
