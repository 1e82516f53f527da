"""The one way from a job to its result. This machine, a server and a Ray cluster differ only in their `Pool`."""

import logging
import secrets
from functools import partial
from typing import Any, cast

from agent_env.execution.backoff import with_backoff
from agent_env.execution.blame import blame
from agent_env.execution.pool import Attempt, Handle, Pool, Unavailable, WorkerLost
from agent_env.execution.verdict_cache import VerdictCache
from agent_env.jobs import BaselineJob, Job, Result, ScoreJob, ValidateJob
from agent_env.records import Failure, Machine, Verdict
from agent_env.sandbox.contract.control import control_task, unseen_control_code
from agent_env.tools.feedback import with_feedback

log = logging.getLogger("agent_env")

# Workers are often lost through nobody's fault, and running all of their jobs alone would stall the others.
TRIES_TOGETHER, TRIES_ALONE = 2, 2


class Executor:
    """Safe to call from many threads."""

    def __init__(self, pool: Pool, verdicts: VerdictCache | None = None) -> None:
        self.pool, self._verdicts = pool, verdicts
        self._last_warning = ""

    @property
    def capacity(self) -> int:
        """How many jobs at once keep it busy."""
        return self.pool.capacity

    def machine(self) -> Machine:
        return self.pool.machine()

    def run(self, job: Job[Result]) -> Result:
        """A failure is a result like any other: a trainer might swallow an exception, and pay 0."""
        try:
            self.pool.screen(job)
            job = job.screened(self.pool.options.limits)
        except Failure as failure:
            return _with_feedback(job.failed(failure, self.pool.options, None))
        if self._verdicts and isinstance(job, ScoreJob):
            verdict = self._verdicts.get(job.task, job.kernel_code, partial(self._run_uncached, job))
            return cast(Result, _with_feedback(verdict))
        return _with_feedback(self._run_uncached(job))

    def close(self) -> None:
        self.pool.close()

    def _run_uncached(self, job: Job[Result]) -> Result:
        # A worker that dies of everything always has room, so it would get every try, and an honest kernel the blame.
        lost: set[Handle] = set()
        try:
            for alone in [False] * TRIES_TOGETHER + [True] * TRIES_ALONE:
                if not isinstance(result := self._try(job, alone, lost), WorkerLost):
                    return result
            raise self._blame(job)
        except Failure as failure:
            if failure.status == "infra_error":
                self._warn(f"Not measured. {failure}")
            return job.failed(failure, self.pool.options, self.pool.known_machine)

    def _blame(self, job: Job[Any]) -> Failure:
        """A submission can end its worker, say by having Ray kill it for memory. That must not spare it a 0."""
        device = self.pool.options.device or ("cuda" if self.pool.machine().gpu else "cpu")
        control = self._try(ScoreJob(task=control_task(), kernel_code=unseen_control_code(device)), True, set())
        # A submission that is right has the reference compiled, which may be what ends the worker.
        task_alone = (ValidateJob if isinstance(job, ValidateJob) else BaselineJob)(task=job.task)
        return blame(control, lambda: job != task_alone and isinstance(self._try(task_alone, True, set()), Verdict))

    def _try(self, job: Job[Result], alone: bool, lost: set[Handle]) -> Result | WorkerLost:
        """Adds a worker that it loses to `lost`."""
        once = partial(self._try_each_worker, Attempt(job, secrets.token_hex(16), alone), lost)
        return with_backoff(once, self.pool.patience_s, self.pool.closed.wait, self._tell_of_the_wait)

    def _try_each_worker(self, attempt: Attempt[Result], lost: set[Handle]) -> Result | WorkerLost:
        """Goes on to the next for as long as the fault is the worker's own."""
        faulty: set[Handle] = set()
        while True:
            try:
                with self.pool.turn(attempt.job.task.sha256, faulty or lost) as handle:
                    faulty.add(handle)
                    result = handle.run(attempt)
            except WorkerLost as loss:
                self.pool.require_open()
                lost.add(handle)
                return loss
            except Unavailable:
                self.pool.require_open()
                if not self.pool.has_other_than(faulty):
                    raise
            else:
                self._last_warning = ""
                if result.status != "infra_error" or not self.pool.has_other_than(faulty):
                    return result

    def _tell_of_the_wait(self, cause: Unavailable) -> None:
        if cause.warning:
            self._warn(f"{cause.warning}. Trying again for up to {self.pool.patience_s:g} s.")

    def _warn(self, text: str) -> None:
        """Many jobs meet the same fault at once."""
        if text != self._last_warning:
            self._last_warning = text
            log.warning("%s", text)


def _with_feedback(result: Result) -> Result:
    """A server's verdict keeps the server's words."""
    return cast(Result, with_feedback(result)) if isinstance(result, Verdict) and not result.feedback else result
