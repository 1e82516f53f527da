"""Scores prepared episodes, many at once, into a run folder."""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache

from agent_env.env import KernelEnv, capacity_of
from agent_env.errors import SetupError
from agent_env.records import Task, Verdict
from agent_env.runs.folder import RunWriter
from agent_env.transcripts.episodes import Prepared

# Enough that one slow build at the head of the queue leaves the scorer busy with the rest.
QUEUED = 256
REMEMBERED = 1024
FAILURES_IN_A_ROW = 10


@dataclass
class _Slot:
    verdict: Verdict | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class RunScorer:
    def __init__(self, env: KernelEnv, run: RunWriter) -> None:
        self._env, self._run = env, run
        self._stopped, self._lock, self._failures = threading.Event(), threading.Lock(), 0
        self._slot = lru_cache(REMEMBERED)(lambda task, code: _Slot())

    def score(self, pile: Iterable[Prepared]) -> Generator[Prepared, None, None]:
        """In the pile's order. Each is stored as soon as it is scored, so an interruption loses few."""
        threads, queue = ThreadPoolExecutor(capacity_of(self._env)), deque[Future[Prepared]]()
        try:
            for prepared in pile:
                queue.append(threads.submit(self._finish, prepared))
                while queue and (len(queue) >= QUEUED or queue[0].done()):
                    yield queue.popleft().result()
            while queue:
                yield queue.popleft().result()
        finally:
            self._stopped.set()
            threads.shutdown(wait=False, cancel_futures=True)

    def _finish(self, prepared: Prepared) -> Prepared:
        episode, task = prepared.episode, prepared.task
        stored = self._run.episode(episode.id)
        if task and episode.outcome != "skipped":
            # The file or the task may have been edited since, so a stored verdict is kept only for the same two.
            same_task = stored and (stored.task_id, stored.task_sha256) == (task.id, task.sha256)
            kept = {
                each.kernel_code: each.verdict
                for each in (stored.submissions if stored and same_task else ())
                if each.verdict and each.verdict.reward is not None
            }
            verdicts = [
                kept.get(each.kernel_code) or self._verdict(task, each.kernel_code) for each in episode.submissions
            ]
            submissions = [
                each.model_copy(update={"verdict": verdict})
                for each, verdict in zip(episode.submissions, verdicts, strict=True)
            ]
            outcome = "unmeasured" if any(verdict.reward is None for verdict in verdicts) else "measured"
            episode = episode.model_copy(update={"submissions": tuple(submissions), "outcome": outcome})
        if episode != stored:
            if task:
                self._run.add_task(task)
            self._run.put(episode)
        return prepared._replace(episode=episode)

    def _verdict(self, task: Task, code: str) -> Verdict:
        """Equal submissions share a verdict, so that timing noise can't set them apart."""
        with self._lock:
            slot = self._slot(task, code)
        with slot.lock:
            if self._stopped.is_set():
                raise CancelledError  # or a closed environment would start new workers
            if not slot.verdict or slot.verdict.status == "infra_error":
                slot.verdict = self._env.score(task, code)
                self._count(slot.verdict)
            return slot.verdict

    def _count(self, verdict: Verdict) -> None:
        with self._lock:
            self._failures = self._failures + 1 if verdict.status == "infra_error" else 0
            if self._failures >= FAILURES_IN_A_ROW:
                raise SetupError(
                    f"this machine failed on {FAILURES_IN_A_ROW} submissions in a row: {verdict.cause} "
                    "`agent-env doctor` may say why. The same command resumes the run."
                )
