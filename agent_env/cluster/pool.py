"""Keeps an actor at each place of a changing cluster, and lends out those that are ready and of one kind."""

import atexit
import logging
import math
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import cast

import ray

from agent_env.cluster.handle import ActorHandle, ActorSpec
from agent_env.cluster.places import MARK, has_mark, kind_of, places_in, why_none
from agent_env.cluster.session import require_connection_to
from agent_env.errors import AgentEnvError, SetupError
from agent_env.execution.pool import JOBS_A_SEAT, Handle, Pool, Unavailable, WorkerLost
from agent_env.records import Machine, ScoringOptions

log = logging.getLogger("agent_env")

TICK_S, CLOSE_S = 0.5, 30.0
# How long the first actor that is ready waits for the others, so that a mixed cluster is refused before it scores.
STARTUP_WAIT_S = 10.0
# With no actor running. A cluster that never had one is for the user to mend, and one that did may get a node back.
FIRST_PATIENCE_S, PATIENCE_S = 60.0, 900.0


class RayPool(Pool):
    """For a process that is connected to Ray."""

    def __init__(self, address: str, options: ScoringOptions, spec: ActorSpec) -> None:
        require_connection_to(address)
        # It knows when the last actor went, and so keeps that time itself.
        super().__init__(options, patience_s=math.inf)
        self._spec, self._on_gpu, self._marked = spec, options.device == "cuda", False
        self._actors: dict[str, ActorHandle] = {}
        self._jobs = 0
        """Of all places together. Read without the lock, which is held during calls of Ray."""
        self._machine: Machine | None = None
        self._first_ready_at, self._last_running_at = math.inf, time.monotonic()
        self._obstacle: str | None = None
        self._told: set[str] = set()
        self._calls = 0
        self._why_stopped = "the scorer was closed"
        started: Future[None] = Future()
        self._monitor = threading.Thread(target=self._watch, args=[started], daemon=True)
        self._monitor.start()
        # Runs before Ray's own handler, after which a call of Ray would start a new cluster.
        atexit.register(self.close)
        started.result()

    @property
    def capacity(self) -> int:
        return max(1, JOBS_A_SEAT * self._jobs)

    @property
    def known_machine(self) -> Machine | None:
        return self._machine

    def machine(self) -> Machine:
        """The first that was ready. All that score are of its kind."""
        with self._changed:
            while not self._machine:
                self._wait()
            return self._machine

    def ready(self) -> list[ActorHandle]:
        return [actor for actor in self._actors.values() if actor.machine] if self._machine else []

    @contextmanager
    def turn(self, task_sha256: str, avoided: Collection[Handle] = ()) -> Iterator[Handle]:
        with self._changed:
            self._calls += 1
        try:
            with super().turn(task_sha256, avoided) as handle:
                try:
                    yield handle
                except (WorkerLost, Unavailable) as loss:
                    self.require_open()
                    self._note_loss(cast(ActorHandle, handle), loss)
                    raise
        finally:
            with self._changed:
                self._calls -= 1
                if self.closed.is_set():
                    self._changed.notify_all()

    def abandon(self) -> None:
        """Closes it without waiting."""
        self.closed.set()

    def close(self) -> None:
        self.abandon()
        self._monitor.join(CLOSE_S)
        atexit.unregister(self.close)

    def require_open(self) -> None:
        if self.closed.is_set():
            raise SetupError(self._why_stopped)
        if not ray.is_initialized():
            raise SetupError("Ray was shut down while the scorer was open")

    def _wait(self) -> None:
        self.require_open()
        if self._obstacle:
            raise SetupError(self._obstacle)
        super()._wait()

    def _note_loss(self, actor: ActorHandle, loss: Exception) -> None:
        with self._changed:
            if actor.machine:
                log.warning("Lost an actor on %s, so its submissions are scored again: %s", actor.place, loss)
                actor.doubt()

    def _watch(self, started: Future[None]) -> None:
        try:
            self._refresh()
            if not self._actors:
                raise SetupError(f"the Ray cluster can't score: {why_none(self._on_gpu, self._marked)}")
            started.set_result(None)
            while not self.closed.wait(TICK_S):
                self._refresh()
        except Exception as error:
            self._why_stopped = str(error) if isinstance(error, AgentEnvError) else f"Ray failed: {error}"
            if not started.done():
                started.set_exception(SetupError(self._why_stopped))
        finally:
            self._dismiss_all()

    def _refresh(self) -> None:
        self.require_open()
        nodes = ray.nodes()
        with self._changed:
            # For good, or losing the last marked node would send the work to a trainer's GPUs.
            self._marked = self._marked or has_mark(nodes)
            places = {place.name: place for place in places_in(nodes, self._on_gpu, self._marked)}
            for name in self._actors.keys() - places.keys():
                self._actors.pop(name).dismiss()
            for name in places.keys() - self._actors.keys():
                self._actors[name] = ActorHandle(places[name], self._spec, self.require_open)
            self._jobs = sum(place.jobs for place in places.values())
            for actor in self._actors.values():
                actor.look()
            self._obstacle = self._find_obstacle()
            self._changed.notify_all()

    def _find_obstacle(self) -> str | None:
        """Why no caller should go on waiting, if that is so."""
        if not self._machine and (mixture := self._settle_kind()):
            return mixture
        if self._machine:
            self._leave_out_unlike(kind_of(self._machine))
        now, actors = time.monotonic(), self._actors.values()
        if any(actor.is_placed and not actor.fault for actor in actors):
            self._last_running_at = now
            return None
        hopeless = not self._machine and all(actor.fault for actor in actors)
        if hopeless or now - self._last_running_at > (PATIENCE_S if self._machine else FIRST_PATIENCE_S):
            return f"the Ray cluster can't score: {self._why_idle()}"
        if now - self._last_running_at > STARTUP_WAIT_S:
            self._tell_once(f"Waiting for the Ray cluster: {self._why_idle()}")
        return None

    def _settle_kind(self) -> str | None:
        now = time.monotonic()
        if not (ready := {kind_of(actor.machine): actor for actor in self._actors.values() if actor.machine}):
            return None
        if len(ready) > 1:
            kinds = " and ".join(f"{kind} on {actor.place}" for kind, actor in sorted(ready.items()))
            return f"the Ray cluster mixes {kinds}. Give the resource {MARK} to nodes of one kind."
        self._first_ready_at = min(self._first_ready_at, now)
        if now - self._first_ready_at > STARTUP_WAIT_S or all(
            actor.machine or actor.fault for actor in self._actors.values()
        ):
            self._machine = ready.popitem()[1].machine
        return None

    def _leave_out_unlike(self, kind: str) -> None:
        for actor in self._actors.values():
            if actor.machine and kind_of(actor.machine) != kind:
                actor.leave_out(f"it has {kind_of(actor.machine)}, and the others {kind}", for_s=math.inf)
            if actor.fault:
                self._tell_once(f"Not scoring on {actor.place}: {actor.fault}")

    def _why_idle(self) -> str:
        if not self._actors:
            return why_none(self._on_gpu, self._marked)
        if faulty := next((actor for actor in self._actors.values() if actor.fault), None):
            return f"on {faulty.place}: {faulty.fault}"
        held = f" Is every GPU held? Set some aside with the resource {MARK}." * self._on_gpu
        return f"Ray has started none of the actors.{held}"

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            log.warning("%s", text)

    def _dismiss_all(self) -> None:
        self._stop_waiting()
        with self._changed:
            for actor in self._actors.values() if ray.is_initialized() else ():
                actor.dismiss()
            # Shutting Ray down under a thread that is inside it can crash the process.
            self._changed.wait_for(lambda: not self._calls)
