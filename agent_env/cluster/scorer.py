"""The scorer for a Ray cluster. When an actor is lost, finds out whose fault that was."""

import hashlib
import secrets
import weakref
from collections.abc import Collection
from functools import cache, partial
from typing import cast

from agent_env.cluster.actor import code_version
from agent_env.cluster.fleet import Fleet
from agent_env.cluster.post import ActorLost, Post, Recipe
from agent_env.cluster.routing import kind_of
from agent_env.jobs import Job, Result, ScoreJob
from agent_env.records import Device, Limits, Machine, Method, Reuse, Sandbox, Status, Task, Verdict
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.sandbox.contract.tf32 import uses_tf32
from agent_env.sandbox.host.blame import TRIES_ALONE, blame
from agent_env.sandbox.host.local import cache_folder
from agent_env.sandbox.host.scorer import SandboxScorer
from agent_env.sandbox.host.screening import screen
from agent_env.sandbox.host.verdict_cache import VerdictCache
from agent_env.tools.feedback import with_feedback

# Nodes are often lost through nobody's fault, and running all of their work alone would stall the others.
TRIES_TOGETHER = 2


class RayScorer:
    def __init__(self, address: str, method: Method, sandbox: Sandbox | None, limits: Limits, reuse: Reuse) -> None:
        self._target: Device = method.device or "cuda"
        self._method, self._limits = method.model_copy(update={"device": self._target}), limits
        options = self._method, sandbox, limits, reuse
        terms = repr((options, code_version()))
        recipe = Recipe(partial(SandboxScorer, *options), hashlib.sha256(terms.encode()).hexdigest()[:16])
        # The caller has a cache of its own, since a resubmission may go to another node than the first did.
        folder = cache_folder() if reuse == "all" else None
        self._fleet = fleet = Fleet(address, recipe, on_gpu=self._target == "cuda")
        self._verdicts = VerdictCache(folder, cache(lambda: kind_of(fleet.machine()) + terms)) if folder else None
        # For a caller that drops its environment without closing it.
        weakref.finalize(self, fleet.stop)

    @property
    def capacity(self) -> int:
        return max(1, self._fleet.jobs)

    def machine(self) -> Machine:
        return self._fleet.machine()

    def run(self, job: Job[Result]) -> Result:
        verdict = self.score(job.task, job.kernel_code) if isinstance(job, ScoreJob) else self.validate(job.task)
        return cast(Result, verdict)

    def score(self, task: Task, code: str) -> Verdict:
        if isinstance(screened := screen(task, code, self._method, self._limits), Verdict):
            return screened
        measure = partial(self._measure, task, screened)
        return with_feedback(self._verdicts.get(task, screened, measure) if self._verdicts else measure())

    def validate(self, task: Task) -> Verdict:
        return with_feedback(self._measure(task, None))

    def close(self) -> None:
        self._fleet.close()

    def _measure(self, task: Task, code: str | None) -> Verdict:
        # An actor that dies of everything always has room, so it would get every try, and an honest kernel the blame.
        lost: set[Post] = set()
        for alone in [False] * TRIES_TOGETHER + [True] * TRIES_ALONE:
            if isinstance(result := self._try(task, code, alone, lost), Verdict):
                return result
            lost.add(result.post)
        return self._blame(task, code)

    def _blame(self, task: Task, code: str | None) -> Verdict:
        """A submission can end its actor, say by having Ray kill it for memory. That must not spare it a 0."""
        # Never seen before, since a verdict from a node's cache would prove nothing.
        known_good = f"{control_code(self._target)}\nNONCE = {secrets.token_hex()!r}\n"
        control = self._try(control_task(), known_good, alone=True)
        fault = blame(control, lambda: code is not None and isinstance(self._try(task, None, alone=True), Verdict))
        return self._verdict(task, *fault)

    def _try(self, task: Task, code: str | None, alone: bool, lost: Collection[Post] = ()) -> Verdict | ActorLost:
        """The verdict, or how an actor was lost while it worked on this."""
        broken: set[Post] = set()
        while True:
            try:
                verdict, post = self._fleet.score(task, code, alone, shunned=broken or lost)
            except ActorLost as loss:
                if loss.had_begun:
                    return loss
                continue
            broken.add(post)
            if verdict.status != "infra_error" or not self._fleet.has_other_than(broken):
                return verdict

    def _verdict(self, task: Task, status: Status, cause: str) -> Verdict:
        return Verdict(
            status=status,
            cause=cause,
            task_id=task.id,
            task_sha256=task.sha256,
            device=self._target,
            tf32=uses_tf32(task.source, self._method.tf32),
            machine=self.machine(),
        )
