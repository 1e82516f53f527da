"""Keeps an actor at each place of a changing cluster, and lends out those that are ready and of one kind."""

import atexit
import logging
import math
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import ray

from agent_env.cluster.places import MARK, has_mark, places_in, why_none
from agent_env.cluster.post import ActorLost, Post, Recipe
from agent_env.cluster.routing import choose, kind_of
from agent_env.cluster.session import joined
from agent_env.errors import AgentEnvError, SetupError
from agent_env.records import Machine, Task, Verdict

log = logging.getLogger("agent_env")

TICK_S, CLOSE_S = 0.5, 30.0
# How long the first actor that is ready waits for the others, so that a mixed cluster is refused before it scores.
ROLL_CALL_S = 10.0
# With no actor running. A cluster that never had one is for the user to mend, and one that did may get a node back.
FIRST_PATIENCE_S, PATIENCE_S = 60.0, 900.0


class Fleet:
    def __init__(self, address: str, recipe: Recipe, on_gpu: bool) -> None:
        self._recipe, self._on_gpu, self._marked = recipe, on_gpu, False
        self._posts: dict[str, Post] = {}
        self.jobs = 0
        """Of all places together. Read without the lock, which is held during calls of Ray."""
        self._machine: Machine | None = None
        self._first_ready_at, self._last_running_at = math.inf, time.monotonic()
        self._obstacle: str | None = None
        self._told: set[str] = set()
        self._calls = 0
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self._why_stopped = "the scorer was closed"
        started: Future[None] = Future()
        self._keeper = threading.Thread(target=self._keep, args=[address, started], daemon=True)
        self._keeper.start()
        # Runs before Ray's own handler, after which a call of Ray would start a new cluster.
        atexit.register(self.close)
        started.result()

    def machine(self) -> Machine:
        """The first that was ready. All that score are of its kind."""
        with self._changed:
            while not self._machine:
                self._wait()
            return self._machine

    def score(self, task: Task, code: str | None, alone: bool, shunned: Collection[Post]) -> tuple[Verdict, Post]:
        """One try, on one of `shunned` only if no other is ready. Raises `ActorLost`."""
        kind = kind_of(self.machine())
        with self._turn(task, shunned) as post:
            try:
                verdict = post.score(task, code, alone, self._require_open)
                # Ray may have restarted it on another GPU since it was last asked.
                if verdict.machine and kind_of(verdict.machine) != kind:
                    raise ActorLost(post, f"it is now on {kind_of(verdict.machine)}", had_begun=False)
            except ActorLost as loss:
                self._require_open()
                self._note_loss(post, loss)
                raise
        return verdict, post

    def has_other_than(self, posts: Collection[Post]) -> bool:
        with self._changed:
            return any(post not in posts for post in self._ready())

    def stop(self) -> None:
        """Doesn't wait, so it is safe on any thread at any moment."""
        self._stopped.set()

    def close(self) -> None:
        self.stop()
        self._keeper.join(CLOSE_S)
        atexit.unregister(self.close)

    @contextmanager
    def _turn(self, task: Task, shunned: Collection[Post]) -> Iterator[Post]:
        with self._changed:
            self._require_open()
            while not (post := choose([p for p in self._ready() if p not in shunned] or self._ready(), task.sha256)):
                self._wait()
            post.load += 1
            self._calls += 1
        try:
            yield post
        finally:
            with self._changed:
                post.load -= 1
                self._calls -= 1
                self._changed.notify()

    def _wait(self) -> None:
        self._require_open()
        if self._obstacle:
            raise SetupError(self._obstacle)
        self._changed.wait()
        self._require_open()

    def _require_open(self) -> None:
        if self._stopped.is_set():
            raise SetupError(self._why_stopped)
        if not ray.is_initialized():
            raise SetupError("Ray was shut down while the scorer was open")

    def _note_loss(self, post: Post, loss: ActorLost) -> None:
        with self._changed:
            if post.machine:
                log.warning("Lost an actor on %s, so its submissions are scored again: %s", post.place, loss)
                post.doubt()

    def _ready(self) -> list[Post]:
        return [post for post in self._posts.values() if post.machine]

    def _keep(self, address: str, started: Future[None]) -> None:
        try:
            with joined(address):
                try:
                    self._survey()
                    if not self._posts:
                        raise SetupError(f"the Ray cluster can't score: {why_none(self._on_gpu, self._marked)}")
                    started.set_result(None)
                    while not self._stopped.wait(TICK_S):
                        self._survey()
                except Exception as error:
                    self._why_stopped = str(error) if isinstance(error, AgentEnvError) else f"Ray failed: {error}"
                    raise
                finally:
                    self._disband()
        except Exception as error:
            if not started.done():
                started.set_exception(error)

    def _survey(self) -> None:
        self._require_open()
        nodes = ray.nodes()
        with self._changed:
            # For good, or losing the last marked node would send the work to a trainer's GPUs.
            self._marked = self._marked or has_mark(nodes)
            places = {place.name: place for place in places_in(nodes, self._on_gpu, self._marked)}
            for name in self._posts.keys() - places.keys():
                self._posts.pop(name).dismiss()
            for name in places.keys() - self._posts.keys():
                self._posts[name] = Post(places[name], self._recipe)
            self.jobs = sum(place.jobs for place in places.values())
            for post in self._posts.values():
                post.look()
            self._obstacle = self._take_stock()
            self._changed.notify_all()

    def _take_stock(self) -> str | None:
        """Why no caller should go on waiting, if that is so."""
        if not self._machine and (mixture := self._settle_kind()):
            return mixture
        if self._machine:
            self._leave_out_unlike(kind_of(self._machine))
        now, posts = time.monotonic(), self._posts.values()
        if any(post.is_placed and not post.fault for post in posts):
            self._last_running_at = now
            return None
        hopeless = not self._machine and all(post.fault for post in posts)
        if hopeless or now - self._last_running_at > (PATIENCE_S if self._machine else FIRST_PATIENCE_S):
            return f"the Ray cluster can't score: {self._why_idle()}"
        if now - self._last_running_at > ROLL_CALL_S:
            self._tell_once(f"Waiting for the Ray cluster: {self._why_idle()}")
        return None

    def _settle_kind(self) -> str | None:
        now = time.monotonic()
        if not (ready := {kind_of(post.machine): post for post in self._posts.values() if post.machine}):
            return None
        if len(ready) > 1:
            kinds = " and ".join(f"{kind} on {post.place}" for kind, post in sorted(ready.items()))
            return f"the Ray cluster mixes {kinds}. Give the resource {MARK} to nodes of one kind."
        self._first_ready_at = min(self._first_ready_at, now)
        if now - self._first_ready_at > ROLL_CALL_S or all(post.machine or post.fault for post in self._posts.values()):
            self._machine = ready.popitem()[1].machine
        return None

    def _leave_out_unlike(self, kind: str) -> None:
        for post in self._posts.values():
            if post.machine and kind_of(post.machine) != kind:
                post.leave_out(f"it has {kind_of(post.machine)}, and the others {kind}", for_s=math.inf)
            if post.fault:
                self._tell_once(f"Not scoring on {post.place}: {post.fault}")

    def _why_idle(self) -> str:
        if not self._posts:
            return why_none(self._on_gpu, self._marked)
        if faulty := next((post for post in self._posts.values() if post.fault), None):
            return f"on {faulty.place}: {faulty.fault}"
        held = f" Is every GPU held? Set some aside with the resource {MARK}." * self._on_gpu
        return f"Ray has started none of the actors.{held}"

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            log.warning("%s", text)

    def _disband(self) -> None:
        self.stop()
        with self._changed:
            self._changed.notify_all()
            for post in self._posts.values() if ray.is_initialized() else ():
                post.dismiss()
            # Shutting Ray down under a thread that is inside it can crash the process.
            self._changed.wait_for(lambda: not self._calls)
