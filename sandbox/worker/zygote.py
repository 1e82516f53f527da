"""The process that every sandboxed process is forked from. It has torch imported and CUDA untouched.

A fork inherits its memory, so no task, submission or seed ever passes through here: a child gets its work afterwards,
over a socket of its own.

Compiling runners have a second zygote, which has Inductor imported too. No submission may inherit that.
"""

import ctypes
import gc
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NoReturn

from agent_env.errors import SetupError
from agent_env.records import Record
from agent_env.sandbox.builder.toolchain import Toolchain, inspect_toolchain
from agent_env.sandbox.contract.builds import BuildRequest
from agent_env.sandbox.contract.channel import Channel, PeerGone
from agent_env.sandbox.contract.messages import Refusal
from agent_env.sandbox.isolation import linux
from agent_env.sandbox.isolation.confine import SandboxPolicy, confine, enter_scratch, fork_process

Role = Literal["probe", "builder", "judge", "discovery", "runner", "compiling_runner", "script", "observed_script"]


class ZygoteReady(Record):
    toolchain: Toolchain
    backends: dict[str, BuildRequest | None]
    """Each with its control."""
    plugins: tuple[str, ...]


class Spawn(Record):
    """Carries descriptors: the process's output, and its socket to the supervisor."""

    role: Role
    policy: SandboxPolicy


class SpawnZygote(Record):
    """Asks for the second zygote, and carries its socket to the supervisor."""


class InductorImported(Record):
    """The second zygote's first message."""

    can_fork: bool


class Spawned(Record):
    pid: int


class Confined(Record):
    """A process's first message, sent before it knows of any submission."""


class Warm(Record):
    """A runner has started CUDA, and waits for its turn."""

    usable: bool


class TimeProbe(Record):
    """Asks a runner that waits for its turn to time the probe."""


class ProbeTimed(Record):
    times_us: dict[str, float]


class Begin(Record):
    """Carries a runner's socket to the judge. The runner echoes it."""


class Reap(Record):
    pid: int


class Reaped(Record):
    exit_code: int | None
    """None while it or any of its descendants is left."""


def serve(supervisor: Channel) -> None:
    try:
        toolchain, roles = inspect_toolchain(), _import_roles()
        from agent_env.sandbox.backends import registry

        for kind in registry.backends().values():
            kind.preload()
        controls = {name: kind.control for name, kind in registry.backends().items()}
        ready = ZygoteReady(toolchain=toolchain, backends=controls, plugins=registry.plugin_versions())
    except SetupError as error:
        supervisor.send(Refusal(reason=str(error)))
        return
    _serve_requests(supervisor, roles, ready)


def _serve_requests(supervisor: Channel, roles: dict[Role, Callable[..., None]], ready: Record) -> None:
    _shut_down_nvml()
    # A process's orphans come here, so that their end can be waited for.
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    gc.freeze()
    supervisor.send(ready)
    exit_codes: dict[int, int] = {}
    while True:
        try:
            request = supervisor.receive(Spawn, SpawnZygote, Reap)
        except PeerGone:
            return
        if isinstance(request, Reap):
            supervisor.send(Reaped(exit_code=_reap(request.pid, exit_codes)))
            continue
        if isinstance(request, SpawnZygote):
            fds = supervisor.receive_fds(1)
            if not (pid := os.fork()):
                _become_the_second(roles, supervisor, *fds)
        else:
            fds = supervisor.receive_fds(2)
            if not (pid := fork_process(request.policy)):
                _become(roles[request.role], request, *fds)
        for fd in fds:
            os.close(fd)
        supervisor.send(Spawned(pid=pid))


def _become_the_second(roles: dict[Role, Callable[..., None]], firsts_channel: Channel, supervisor_fd: int) -> NoReturn:
    from agent_env.sandbox.worker.compiling_runner import preload_inductor

    try:
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        os.setpgid(0, 0)  # so that it can be paused
        firsts_channel.close()
        supervisor = _channel_of(supervisor_fd)
        if preload_inductor():
            _serve_requests(supervisor, roles, InductorImported(can_fork=True))
        else:
            supervisor.send(InductorImported(can_fork=False))
    finally:
        os._exit(0)


def _import_roles() -> dict[Role, Callable[..., None]]:
    # The package is hidden from sandboxed processes, so all that they need is imported here.
    from agent_env.sandbox.backends import building
    from agent_env.sandbox.judge import main as judge
    from agent_env.sandbox.runner import discovery, scripts, timing_probe  # noqa: F401 (a runner needs it as it waits)
    from agent_env.sandbox.runner import main as runner
    from agent_env.sandbox.worker import compiling_runner, probe

    probe.preload()
    return {
        "probe": probe.serve,
        "builder": building.serve,
        "judge": judge.serve,
        "discovery": discovery.serve,
        "runner": runner.serve,
        "compiling_runner": compiling_runner.serve,
        "script": scripts.serve,
        "observed_script": scripts.serve,
    }


def _shut_down_nvml() -> None:
    """Torch leaves it running. A fork couldn't start it again, and would report lack of memory as an internal error."""
    with suppress(OSError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        while nvml.nvmlShutdown() == 0:  # once for each time that it was started
            pass


def _become(role: Callable[..., None], request: Spawn, output: int, supervisor_fd: int) -> NoReturn:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, supervisor_fd}:
            os.closerange(fd, fd + 1)
        supervisor, policy = _channel_of(supervisor_fd), request.policy
        try:
            confine(policy)
            if request.role != "runner":
                enter_scratch(policy)
        except OSError as error:
            supervisor.send(Refusal(reason=str(error)))
            os._exit(1)
        sys.modules["torch"].set_num_threads(min(len(policy.cores), 8))
        supervisor.send(Confined())
        if request.role == "compiling_runner":
            role(supervisor, lambda: _meet_the_judge(supervisor, policy))
        else:
            role(supervisor, *([_wait_for_a_judge(supervisor, policy)] if request.role == "runner" else []))
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _wait_for_a_judge(supervisor: Channel, policy: SandboxPolicy) -> Channel:
    from agent_env.sandbox.runner.main import warm_up

    supervisor.send(Warm(usable=warm_up(policy.gpu)))
    return _meet_the_judge(supervisor, policy)


def _meet_the_judge(supervisor: Channel, policy: SandboxPolicy) -> Channel:
    from agent_env.sandbox.runner.timing_probe import time_probe

    while isinstance(supervisor.receive(TimeProbe, Begin), TimeProbe):
        supervisor.send(ProbeTimed(times_us=time_probe("cuda" if policy.gpu else "cpu")))
    judge = _channel_of(supervisor.receive_fds(1)[0])
    if not policy.compiles_reference:  # which has been at work there already
        enter_scratch(policy)
    supervisor.send(Begin())
    return judge


def _channel_of(fd: int) -> Channel:
    os.set_inheritable(fd, False)
    return Channel(socket.socket(fileno=fd))


def _reap(leader: int, exit_codes: dict[int, int]) -> int | None:
    try:
        while True:
            pid, status = os.waitpid(-leader, os.WNOHANG)
            if not pid:
                return None
            if pid == leader:
                exit_codes[leader] = os.waitstatus_to_exitcode(status)
    except ChildProcessError:
        return exit_codes.pop(leader, 1)
