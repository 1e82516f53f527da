"""The supervisor's side of the sandboxed processes. Each is killed together with all that it starts."""

import os
import queue
import signal
import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from agent_env.errors import SetupError
from agent_env.records import Sandbox
from agent_env.sandbox.builder.toolchain import Toolchain
from agent_env.sandbox.contract.caller import WorkerConfig
from agent_env.sandbox.contract.channel import MAX_UNTRUSTED_FRAME_BYTES, Channel, ChannelError
from agent_env.sandbox.contract.messages import Refusal
from agent_env.sandbox.contract.slots import Slot, slots_of
from agent_env.sandbox.isolation import namespaces, scratch, view
from agent_env.sandbox.isolation.confine import SandboxPolicy
from agent_env.sandbox.isolation.enclosure import Enclosure
from agent_env.sandbox.worker.errors import WorkerBroken
from agent_env.sandbox.worker.observers import find_observers
from agent_env.sandbox.worker.pause import Pause
from agent_env.sandbox.worker.watchdog import DiskWatch, excess, usage_by_group
from agent_env.sandbox.worker.zygote import Confined, Reap, Reaped, Role, Spawn, Spawned
from agent_env.sandbox.worker.zygote_handles import Zygotes

WATCH_EVERY_S = 0.05
START_S = DEATH_S = 60
KEPT_OUTPUT_BYTES = 2000
BUILDER_FRAME_BYTES = 64 << 20
BUILD_NICENESS = 10
SUBMISSIONS_ROLES = ("discovery", "builder", "runner", "script", "observed_script")
# A script holds the device, so a runner's slot is free for it. One that is observed starts before it has the device.
SLOT_KINDS = {"builder": "helper", "discovery": "helper", "probe": "judge", "script": "runner"}


class SandboxedProcess:
    def __init__(
        self, processes: "Processes", pid: int, channel: Channel, output: int, policy: SandboxPolicy, slot: Slot
    ) -> None:
        self.processes, self.pid, self.channel, self.policy, self.slot = processes, pid, channel, policy, slot
        self.exceeded: str | None = None
        """The limit for which it was killed."""
        self.waiting = slot.kind == "runner"
        """For its submission. Until then there is nothing to watch."""
        self.pausable = slot.kind in ("helper", "compiling_runner", "observed_script")
        self.disk = DiskWatch(policy.scratch, policy.limits.disk_mb) if policy.shares_user else None
        self.exit_code: int | None = None
        self.output_tail, self.kept_output_bytes = b"", KEPT_OUTPUT_BYTES
        self._ending = threading.Lock()
        self._listener = threading.Thread(target=self._listen, args=[output], daemon=True)
        self._listener.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def kill(self, exceeded: str | None = None) -> None:
        self.exceeded = self.exceeded or exceeded
        if self.exit_code is None:
            # One that has only just been forked has no group yet.
            for kill in (os.kill, os.killpg):
                with suppress(ProcessLookupError):
                    kill(self.pid, signal.SIGKILL)

    def end(self) -> None:
        """Returns once nothing of it is left, on the GPU or in its scratch folder."""
        with self._ending:
            if self.exit_code is None:
                self.exit_code = self.processes.reap(self)
                self.channel.close()
                self._listener.join(1)

    def _listen(self, output: int) -> None:
        total, limit_mb = 0, self.policy.limits.output_mb
        with open(output, "rb", buffering=0) as stream:
            while part := stream.read(1 << 16):
                self.output_tail = (self.output_tail + part)[-self.kept_output_bytes :]
                if (total := total + len(part)) > limit_mb << 20 and not self.policy.trusted:
                    self.kill(f"printed more than {limit_mb} MB")


class Processes:
    def __init__(self, config: WorkerConfig, zygote: Channel, toolchain: Toolchain, enclosure: Enclosure) -> None:
        self.config, self.enclosure, self.cores = config, enclosure, config.cores
        self._zygotes = Zygotes(zygote, lambda: self.pause.watch())
        self._readable = view.readable_paths(toolchain.compiler, toolchain.cuda_home)
        # They need a socket to their target, which only a network namespace keeps from reaching anyone else.
        can_observe = enclosure.namespaces or config.sandbox == "none"
        self.observers = find_observers(toolchain.cuda_home) if can_observe else {}
        self._hidden, self._inductor = view.hidden_paths(), view.inductor_paths(toolchain.torch_libraries)
        # It holds other submissions' builds and the tasks' seeds.
        if any(config.cache.is_relative_to(folder) for folder in self._readable):
            self._hidden.append(config.cache)
        self._free: dict[str, queue.SimpleQueue[Slot]] = {}
        for slot in slots_of(config):
            self._free.setdefault(slot.kind, queue.SimpleQueue()).put(slot)
        folders = {slot.scratch for slot in slots_of(config) if config.sandbox == "docker"}
        self._in_container = {folder: scratch.clear_of_mounts(folder) for folder in folders}
        self._living: set[SandboxedProcess] = set()
        self._unreaped: set[SandboxedProcess] = set()
        """Also those that are starting or ending."""
        self._starting = threading.Lock()
        self.pause = Pause(lambda: [*self._zygotes.importing, *(each for each in list(self._living) if each.pausable)])
        threading.Thread(target=self._watch, daemon=True).start()

    def spawn(self, role: Role, on_gpu: bool = False) -> SandboxedProcess:
        slot = self._free[SLOT_KINDS.get(role, role)].get()
        parent = self._zygotes.of(slot)
        self.pause.over.wait()
        ours, theirs = socket.socketpair()
        output, its_output = os.pipe()
        with self._starting:
            policy = self._policy(role, on_gpu, slot)
            with parent.asking() as zygote:
                zygote.send(Spawn(role=role, policy=policy), [its_output, theirs.fileno()])
                pid = zygote.receive(Spawned).pid
            self._unreaped.add(process := SandboxedProcess(self, pid, Channel(ours), output, policy, slot))
        os.close(its_output)
        theirs.close()
        process.channel.deadline = time.monotonic() + START_S
        try:
            first = process.channel.receive(Confined, Refusal)
        except ChannelError as error:
            raise WorkerBroken(f"a {role} didn't start: {process.output_tail.decode(errors='replace')}") from error
        if isinstance(first, Refusal):
            raise SetupError(first.reason)
        if not policy.trusted:
            compiles = role in ("builder", "compiling_runner")
            process.channel.max_frame_bytes = BUILDER_FRAME_BYTES if compiles else MAX_UNTRUSTED_FRAME_BYTES
        process.waiting &= role != "script"
        self._living.add(process)
        self.pause.watch()
        return process

    def end_all(self) -> None:
        """As the worker ends. Where it is process 1, the kernel does this."""
        if self.config.sandbox == "docker" or self.enclosure.namespaces:
            return
        # Never released, or a job whose runner is killed here would start another.
        self._starting.acquire()
        # All at once and first, since the rest needs the zygote, which may be gone.
        for process in (living := list(self._unreaped)):
            process.kill()
        for process in living:
            process.end()
        if self.enclosure.scratch_root:
            scratch.remove(self.enclosure.scratch_root)

    def reap(self, process: SandboxedProcess) -> int:
        self._living.discard(process)
        process.kill()
        deadline = time.monotonic() + DEATH_S
        while True:
            with self._zygotes.of(process.slot).asking() as zygote:
                zygote.send(Reap(pid=process.pid))
                exit_code = zygote.receive(Reaped).exit_code
            if exit_code is not None:
                break
            if time.monotonic() > deadline:
                raise WorkerBroken("a process can't be killed, which points to the GPU driver")
            time.sleep(0.002)
        self._wipe(process.policy)
        self._unreaped.discard(process)
        self._free[process.slot.kind].put(process.slot)
        return exit_code

    def _policy(self, role: Role, on_gpu: bool, slot: Slot) -> SandboxPolicy:
        config, times = self.config, role in ("judge", "runner", "compiling_runner", "script")
        # The probe goes unconfined: the first use of CUDA may have to create the driver's device files.
        sandbox = "none" if role == "probe" else config.sandbox
        in_namespaces = self.enclosure.namespaces and sandbox != "none"
        return SandboxPolicy(
            sandbox=sandbox,
            namespaces=in_namespaces,
            limits=config.options.limits,
            trusted=role in ("judge", "probe"),
            compiles_reference=role == "compiling_runner",
            connects_to_itself=role == "observed_script",
            gpu=on_gpu,
            uid=slot.uid if self.enclosure.own_users else None,
            gid=slot.gid,
            scratch=namespaces.SCRATCH if in_namespaces else self._lasting_scratch(sandbox, slot),
            readable=(*self._readable, *(path.parent for path in self.observers.values() if role == "observed_script")),
            hidden=(*self._hidden, *(self._inductor if role in SUBMISSIONS_ROLES else ())),
            headers=tuple(filter(None, [config.cache / "headers", config.prebuilt_headers])),
            devices=tuple(view.device_paths(config.gpu_minor if on_gpu else None)),
            cores=self._cores_of_timer(role, on_gpu) if times else self.cores.building,
            niceness=0 if times or role == "observed_script" else BUILD_NICENESS,
        )

    def _lasting_scratch(self, sandbox: Sandbox, slot: Slot) -> Path:
        if sandbox == "docker":
            return self._in_container[slot.scratch]
        return Path(tempfile.mkdtemp(prefix=scratch.PREFIX, dir=self.enclosure.scratch_root or self.config.cache))

    def _cores_of_timer(self, role: Role, on_gpu: bool) -> tuple[int, ...]:
        if not on_gpu:
            return self.cores.cpu_target
        return self.cores.gpu_judge if role == "judge" else self.cores.gpu_runner

    def _wipe(self, policy: SandboxPolicy) -> None:
        if policy.sandbox == "docker":
            if not scratch.wipe(policy.scratch, policy.uid, policy.gid):
                raise WorkerBroken("a scratch folder can't be emptied")
        elif not policy.namespaces:
            scratch.remove(policy.scratch)

    def _watch(self) -> None:
        limits = self.config.options.limits
        while True:
            time.sleep(WATCH_EVERY_S)
            self.pause.watch()
            if watched := [
                process for process in list(self._living) if not (process.policy.trusted or process.waiting)
            ]:
                usages = usage_by_group([process.pid for process in watched])
                for process in watched:
                    usage = usages[process.pid]
                    if exceeded := excess(usage, limits) or (process.disk and process.disk.excess(usage)):
                        process.kill(exceeded)
