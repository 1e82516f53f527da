"""The supervisor's side of the sandboxed processes. Each is killed together with all that it starts."""

import os
import queue
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from agent_env.errors import SetupError
from agent_env.sandbox.builder.toolchain import Toolchain
from agent_env.sandbox.contract.caller import WorkerConfig
from agent_env.sandbox.contract.channel import MAX_UNTRUSTED_FRAME_BYTES, Channel, ChannelError
from agent_env.sandbox.contract.messages import Refusal
from agent_env.sandbox.contract.slots import Slot, slots_of
from agent_env.sandbox.isolation import namespaces, view
from agent_env.sandbox.isolation.confine import SandboxPolicy
from agent_env.sandbox.worker.cores import Cores
from agent_env.sandbox.worker.pause import Pause
from agent_env.sandbox.worker.watchdog import usage_by_group
from agent_env.sandbox.worker.zygote import Confined, Reap, Reaped, Role, Spawn, Spawned

WATCH_EVERY_S = 0.05
START_S = DEATH_S = 60
KEPT_OUTPUT_BYTES = 2000
BUILDER_FRAME_BYTES = 64 << 20
BUILD_NICENESS = 10


class WorkerBroken(Exception):
    """Our fault. The worker ends, and its caller starts another."""


class SandboxedProcess:
    def __init__(
        self, processes: "Processes", pid: int, channel: Channel, output: int, policy: SandboxPolicy, slot: Slot
    ) -> None:
        self.processes, self.pid, self.channel, self.policy, self.slot = processes, pid, channel, policy, slot
        self.exceeded: str | None = None
        """The limit for which it was killed."""
        self.waiting = slot.kind == "runner"
        """For its submission. Until then there is nothing to watch."""
        self.exit_code: int | None = None
        self.output_tail = b""
        self._listener = threading.Thread(target=self._listen, args=[output], daemon=True)
        self._listener.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def kill(self, exceeded: str | None = None) -> None:
        self.exceeded = self.exceeded or exceeded
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def end(self) -> None:
        """Returns once nothing of it is left, on the GPU or in its scratch folder."""
        if self.exit_code is None:
            self.exit_code = self.processes.reap(self)
            self.channel.close()
            self._listener.join(1)

    def _listen(self, output: int) -> None:
        total, limit_mb = 0, self.policy.limits.output_mb
        with open(output, "rb", buffering=0) as stream:
            while part := stream.read(1 << 16):
                self.output_tail = (self.output_tail + part)[-KEPT_OUTPUT_BYTES:]
                if (total := total + len(part)) > limit_mb << 20 and not self.policy.trusted:
                    self.kill(f"printed more than {limit_mb} MB")


class Processes:
    def __init__(
        self, config: WorkerConfig, zygote: Channel, toolchain: Toolchain, own_users: bool, cores: Cores
    ) -> None:
        self.config, self.own_users, self._cores = config, own_users, cores
        self._zygote, self._zygote_lock = zygote, threading.Lock()
        self._readable = view.readable_paths(toolchain.compiler, toolchain.cuda_home)
        self._hidden = view.hidden_paths()
        # It holds other submissions' builds and the tasks' seeds.
        if any(config.cache.is_relative_to(folder) for folder in self._readable):
            self._hidden.append(config.cache)
        self._free: dict[str, queue.SimpleQueue[Slot]] = {}
        for slot in slots_of(config):
            self._free.setdefault(slot.kind, queue.SimpleQueue()).put(slot)
        self._living: set[SandboxedProcess] = set()
        self.pause = Pause(lambda: [process for process in list(self._living) if process.slot.kind == "helper"])
        threading.Thread(target=self._watch, daemon=True).start()

    def spawn(self, role: Role, on_gpu: bool = False) -> SandboxedProcess:
        slot = self._free[{"runner": "runner", "judge": "judge", "probe": "judge"}.get(role, "helper")].get()
        self.pause.over.wait()
        policy = self._policy(role, on_gpu, slot)
        ours, theirs = socket.socketpair()
        output, its_output = os.pipe()
        with self._asking_zygote() as zygote:
            zygote.send(Spawn(role=role, policy=policy), [its_output, theirs.fileno()])
            pid = zygote.receive(Spawned).pid
        os.close(its_output)
        theirs.close()
        process = SandboxedProcess(self, pid, Channel(ours), output, policy, slot)
        process.channel.deadline = time.monotonic() + START_S
        try:
            first = process.channel.receive(Confined, Refusal)
        except ChannelError as error:
            raise WorkerBroken(f"a {role} didn't start: {process.output_tail.decode(errors='replace')}") from error
        if isinstance(first, Refusal):
            raise SetupError(first.reason)
        if not policy.trusted:
            process.channel.max_frame_bytes = BUILDER_FRAME_BYTES if role == "builder" else MAX_UNTRUSTED_FRAME_BYTES
        self._living.add(process)
        return process

    def end_all(self) -> None:
        for process in list(self._living):
            process.end()

    def reap(self, process: SandboxedProcess) -> int:
        self._living.discard(process)
        process.kill()
        deadline = time.monotonic() + DEATH_S
        while True:
            with self._asking_zygote() as zygote:
                zygote.send(Reap(pid=process.pid))
                exit_code = zygote.receive(Reaped).exit_code
            if exit_code is not None:
                break
            if time.monotonic() > deadline:
                raise WorkerBroken("a process can't be killed, which points to the GPU driver")
            time.sleep(0.002)
        self._wipe(process.policy)
        self._free[process.slot.kind].put(process.slot)
        return exit_code

    @contextmanager
    def _asking_zygote(self) -> Iterator[Channel]:
        try:
            with self._zygote_lock:
                yield self._zygote
        except ChannelError as error:
            raise WorkerBroken("the zygote is gone") from error

    def _policy(self, role: Role, on_gpu: bool, slot: Slot) -> SandboxPolicy:
        config, times = self.config, role in ("judge", "runner")
        # The probe goes unconfined: the first use of CUDA may have to create the driver's device files.
        sandbox = "none" if role == "probe" else config.sandbox
        scratch = {"local": namespaces.SCRATCH, "docker": slot.scratch}.get(sandbox)
        return SandboxPolicy(
            sandbox=sandbox,
            limits=config.options.limits,
            trusted=role in ("judge", "probe"),
            gpu=on_gpu,
            uid=slot.uid if self.own_users else None,
            gid=slot.gid,
            scratch=scratch or Path(tempfile.mkdtemp(prefix=".scratch-", dir=config.cache)),
            readable=tuple(self._readable),
            hidden=tuple(self._hidden),
            headers=tuple(filter(None, [config.cache / "headers", config.prebuilt_headers])),
            devices=tuple(view.device_paths(config.gpu_minor if on_gpu else None)),
            cores=self._cores_of_timer(role, on_gpu) if times else self._cores.building,
            niceness=0 if times else BUILD_NICENESS,
        )

    def _cores_of_timer(self, role: Role, on_gpu: bool) -> tuple[int, ...]:
        if not on_gpu:
            return self._cores.cpu_target
        return self._cores.gpu_judge if role == "judge" else self._cores.gpu_runner

    def _wipe(self, policy: SandboxPolicy) -> None:
        if policy.sandbox == "none":
            shutil.rmtree(policy.scratch, ignore_errors=True)
        elif policy.sandbox == "docker":
            # As the process's own user, so that the container needs no capability to override permissions.
            script = 'chmod -R u+rwx -- "$0"/* "$0"/.[!.]* "$0"/..?* 2>/dev/null; exec find "$0" -mindepth 1 -delete'
            done = subprocess.run(
                ["sh", "-c", script, policy.scratch],
                user=policy.uid,
                group=policy.gid,
                extra_groups=[],
                capture_output=True,
            )
            if done.returncode:
                raise WorkerBroken("a scratch folder can't be emptied")

    def _watch(self) -> None:
        limits = self.config.options.limits
        while True:
            time.sleep(WATCH_EVERY_S)
            self.pause.watch()
            if watched := [
                process for process in list(self._living) if not (process.policy.trusted or process.waiting)
            ]:
                usage = usage_by_group()
                for process in watched:
                    if usage.memory_kb[process.pid] > limits.memory_mb << 10:
                        process.kill(f"used more than {limits.memory_mb} MB of host memory")
                    elif usage.threads[process.pid] > limits.processes:
                        process.kill(f"started more than {limits.processes} processes and threads")
