"""The caller's end of one place's actor. All callers with the same settings share it, as a trainer's workers must."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import ray
from ray.exceptions import ActorAlreadyExistsError, ActorDiedError, ActorUnavailableError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from agent_env.cluster.actor import MakeExecutor, RemoteActor, code_version
from agent_env.cluster.places import MARK, Place, kind_of
from agent_env.execution.pool import JOBS_A_SEAT, QUEUE_DEPTH, Attempt, Handle, Unavailable, WorkerLost
from agent_env.jobs import Result
from agent_env.records import Machine

NAMESPACE = "agent-env"
RETRY_FAULTY_S, POLL_S = 60.0, 0.5


@dataclass(frozen=True)
class ActorSpec:
    make_executor: MakeExecutor
    key: str
    """The same for callers whose options are the same."""


class ActorHandle(Handle):
    """Only `run` is safe to call without the pool's lock."""

    def __init__(self, place: Place, spec: ActorSpec, require_open: Callable[[], None]) -> None:
        super().__init__(place.name, QUEUE_DEPTH * JOBS_A_SEAT * place.jobs)
        self.place, self._require_open = place, require_open
        self.machine: Machine | None = None
        """Set while its actor is known to be ready."""
        self.is_placed = False
        self.fault: str | None = None
        self._spec, self._retry_at = spec, 0.0
        self._actor: Any = None
        self._is_ours = False
        self._questions: list[Any] = []

    def look(self) -> None:
        """Finds or creates the actor, and sees whether it is ready. Never waits for it."""
        if self.machine or time.monotonic() < self._retry_at:
            return
        try:
            self._read_answers()
        except (ActorUnavailableError, ActorAlreadyExistsError):
            self.doubt()  # Ray is restarting it, or another caller has just created it
        except ActorDiedError as error:
            if error.actor_init_failed:
                self.leave_out(_last_line(error))
            else:
                self.dismiss()  # its node is gone, or the caller that created it
        except RayError as error:
            self.leave_out(_last_line(error))

    def run(self, attempt: Attempt[Result]) -> Result:
        actor, machine, had_begun = self._actor, self.machine, False
        if actor is None or machine is None:
            raise Unavailable("it was dismissed")
        try:
            answers = actor.run.remote(attempt)
            while (result := self._next_of(answers)) is None:
                had_begun = True
        except RayError as error:
            raise (WorkerLost if had_begun else Unavailable)(_last_line(error)) from error
        # Ray may have restarted it on another GPU since it was last asked.
        if result.machine and kind_of(result.machine) != kind_of(machine):
            raise Unavailable(f"it is now on {kind_of(result.machine)}")
        return cast(Result, result)

    def doubt(self) -> None:
        """It gets no more work until it has answered again."""
        self.machine, self.is_placed, self._questions = None, False, []

    def leave_out(self, fault: str, for_s: float = RETRY_FAULTY_S) -> None:
        self.dismiss()
        self.fault, self._retry_at = fault, time.monotonic() + for_s

    def dismiss(self) -> None:
        if self._is_ours:
            ray.kill(self._actor)
        self._actor, self._is_ours = None, False
        self.doubt()

    def _read_answers(self) -> None:
        if self._actor is None:
            self._find_or_create()
        if not self._questions:
            self._questions = [self._actor.ping.remote(), self._actor.machine.remote(code_version())]
        answered, unanswered = ray.wait(self._questions, num_returns=2, timeout=0)
        ray.get(answered)
        self.is_placed = bool(answered)
        if not unanswered:
            self.machine, self.fault = ray.get(self._questions[1]), None

    def _find_or_create(self) -> None:
        place, name = self.place, f"{self._spec.key}/{self.place.name}"
        with suppress(ValueError):
            self._actor = ray.get_actor(name, NAMESPACE)
            return
        self._actor = RemoteActor.options(
            name=name,
            namespace=NAMESPACE,
            scheduling_strategy=NodeAffinitySchedulingStrategy(place.node_id, soft=False),
            # A trainer may have reserved all of a node's cores.
            num_cpus=0,
            num_gpus=int(place.on_gpu),
            resources={MARK: 1} if place.on_gpu and place.marked else None,
            max_concurrency=self.room,
            max_restarts=-1,
            # Ray would hold a call until this very actor is back. The executor sends it to another.
            max_task_retries=0,
        ).remote(self._spec.make_executor, place.jobs)
        self._is_ours = True

    def _next_of(self, answers: Any) -> Any:
        while not ray.wait([answers], timeout=POLL_S)[0]:
            self._require_open()
        return ray.get(next(answers))


def _last_line(error: RayError) -> str:
    return str(error.cause if isinstance(error, RayTaskError) else error).strip().rpartition("\n")[2]
