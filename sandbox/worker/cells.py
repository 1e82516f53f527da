"""The supervisor's side of a cell: one confined process and all that it starts."""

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
from agent_env.sandbox.contract.channel import MAX_UNTRUSTED_FRAME_BYTES, Channel, ChannelError
from agent_env.sandbox.contract.messages import Refusal, WorkerConfig
from agent_env.sandbox.contract.slots import Slot, slots_of
from agent_env.sandbox.isolation import namespaces, view
from agent_env.sandbox.isolation.confine import Walls
from agent_env.sandbox.worker.cores import Cores
from agent_env.sandbox.worker.pause import MAX_PAUSE_S, Pause
from agent_env.sandbox.worker.watchdog import usage_by_group
from agent_env.sandbox.worker.zygote import Confined, Reap, Reaped, Role, Spawn, Spawned

WATCH_EVERY_S = 0.05
START_S = DEATH_S = 60
KEPT_OUTPUT_BYTES = 2000
BUILDER_FRAME_BYTES = 64 << 20
BUILD_NICENESS = 10


class WorkerBroken(Exception):
    """Our fault. The worker ends, and its caller starts another."""


class Cell:
    def __init__(self, cells: "Cells", pid: int, channel: Channel, output: int, walls: Walls, slot: Slot) -> None:
        self.cells, self.pid, self.channel, self.walls, self.slot = cells, pid, channel, walls, slot
        self.breach: str | None = None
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

    def kill(self, breach: str | None = None) -> None:
        self.breach = self.breach or breach
        if self.exit_code is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def end(self) -> None:
        """Returns once nothing of it is left, on the GPU or in its scratch folder."""
        if self.exit_code is None:
            self.exit_code = self.cells.bury(self)
            self.channel.close()
            self._listener.join(1)

    def _listen(self, output: int) -> None:
        total, limit_mb = 0, self.walls.limits.output_mb
        with open(output, "rb", buffering=0) as stream:
            while part := stream.read(1 << 16):
                self.output_tail = (self.output_tail + part)[-KEPT_OUTPUT_BYTES:]
                if (total := total + len(part)) > limit_mb << 20 and not self.walls.trusted:
                    self.kill(f"printed more than {limit_mb} MB")


class Cells:
    def __init__(
        self, config: WorkerConfig, zygote: Channel, toolchain: Toolchain, own_users: bool, cores: Cores
    ) -> None:
        self.config, self.own_users, self._cores = config, own_users, cores
        self._zygote, self._zygote_lock = zygote, threading.Lock()
        self._readable = view.readable_paths(toolchain.compiler, toolchain.cuda_home)
        self._readable += filter(None, [config.cache / "headers", config.prebuilt_headers])
        self._free: dict[str, queue.SimpleQueue[Slot]] = {}
        for slot in slots_of(config):
            self._free.setdefault(slot.kind, queue.SimpleQueue()).put(slot)
        self._living: set[Cell] = set()
        self.pause = Pause(lambda: [cell for cell in list(self._living) if cell.slot.kind == "helper"])
        threading.Thread(target=self._watch, daemon=True).start()

    def spawn(self, role: Role, on_gpu: bool = False) -> Cell:
        slot = self._free[{"runner": "runner", "judge": "judge", "probe": "judge"}.get(role, "helper")].get()
        self.pause.over.wait()
        walls = self._walls(role, on_gpu, slot)
        ours, theirs = socket.socketpair()
        output, cell_output = os.pipe()
        with self._asking_zygote() as zygote:
            zygote.send(Spawn(role=role, walls=walls), [cell_output, theirs.fileno()])
            pid = zygote.receive(Spawned).pid
        os.close(cell_output)
        theirs.close()
        cell = Cell(self, pid, Channel(ours), output, walls, slot)
        cell.channel.deadline = time.monotonic() + START_S
        try:
            first = cell.channel.receive(Confined, Refusal)
        except ChannelError as error:
            raise WorkerBroken(f"a {role} didn't start: {cell.output_tail.decode(errors='replace')}") from error
        if isinstance(first, Refusal):
            raise SetupError(first.reason)
        if not walls.trusted:
            cell.channel.max_frame_bytes = BUILDER_FRAME_BYTES if role == "builder" else MAX_UNTRUSTED_FRAME_BYTES
        self._living.add(cell)
        return cell

    def end_all(self) -> None:
        for cell in list(self._living):
            cell.end()

    def bury(self, cell: Cell) -> int:
        self._living.discard(cell)
        cell.kill()
        deadline = time.monotonic() + DEATH_S
        while True:
            with self._asking_zygote() as zygote:
                zygote.send(Reap(pid=cell.pid))
                exit_code = zygote.receive(Reaped).exit_code
            if exit_code is not None:
                break
            if time.monotonic() > deadline:
                raise WorkerBroken("a process can't be killed, which points to the GPU driver")
            time.sleep(0.002)
        self._wipe(cell.walls)
        self._free[cell.slot.kind].put(cell.slot)
        return exit_code

    @contextmanager
    def _asking_zygote(self) -> Iterator[Channel]:
        try:
            with self._zygote_lock:
                yield self._zygote
        except ChannelError as error:
            raise WorkerBroken("the process that cells are forked from is gone") from error

    def _walls(self, role: Role, on_gpu: bool, slot: Slot) -> Walls:
        config, times = self.config, role in ("judge", "runner")
        # The probe goes unconfined: the first use of CUDA may have to create the driver's device files.
        sandbox = "none" if role == "probe" else config.sandbox
        scratch = {"local": namespaces.SCRATCH, "docker": slot.scratch}.get(sandbox)
        return Walls(
            sandbox=sandbox,
            limits=config.limits,
            trusted=role in ("judge", "probe"),
            gpu=on_gpu,
            uid=slot.uid if self.own_users else None,
            gid=slot.gid,
            scratch=scratch or Path(tempfile.mkdtemp(prefix=".scratch-", dir=config.cache)),
            readable=tuple(self._readable),
            hidden=tuple(view.hidden_paths()),
            devices=tuple(view.device_paths(config.gpu_minor if on_gpu else None)),
            cores=self._cores_of_timer(role, on_gpu) if times else self._cores.building,
            niceness=0 if times else BUILD_NICENESS,
        )

    def _cores_of_timer(self, role: Role, on_gpu: bool) -> tuple[int, ...]:
        if not on_gpu:
            return self._cores.cpu_target
        return self._cores.gpu_judge if role == "judge" else self._cores.gpu_runner

    def _wipe(self, walls: Walls) -> None:
        if walls.sandbox == "none":
            shutil.rmtree(walls.scratch, ignore_errors=True)
        elif walls.sandbox == "docker":
            # As the cell's own user, so that the container needs no capability to override permissions.
            script = 'chmod -R u+rwx -- "$0"/* "$0"/.[!.]* "$0"/..?* 2>/dev/null; exec find "$0" -mindepth 1 -delete'
            done = subprocess.run(
                ["sh", "-c", script, walls.scratch],
                user=walls.uid,
                group=walls.gid,
                extra_groups=[],
                capture_output=True,
            )
            if done.returncode:
                raise WorkerBroken("a scratch folder can't be emptied")

    def _watch(self) -> None:
        limits = self.config.limits
        while True:
            time.sleep(WATCH_EVERY_S)
            self.pause.end(if_longer_s=MAX_PAUSE_S)
            if watched := [cell for cell in list(self._living) if not (cell.walls.trusted or cell.waiting)]:
                usage = usage_by_group()
                for cell in watched:
                    if usage.memory_kb[cell.pid] > limits.memory_mb << 10:
                        cell.kill(f"used more than {limits.memory_mb} MB of host memory")
                    elif usage.threads[cell.pid] > limits.processes:
                        cell.kill(f"started more than {limits.processes} processes and threads")
