"""Scores prepared episodes, many at once, into a run folder."""

import threading
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait

from agent_env.env import CLUSTER_THREADS, KernelEnv, capacity_of
from agent_env.errors import SetupError
from agent_env.records import Task, Verdict
from agent_env.runs.folder import RunWriter
from agent_env.runs.records import StoredEpisode
from agent_env.transcripts.episodes import PreparedEpisode

# Enough that one slow build at the head of the queue leaves the scorer busy with the rest.
QUEUED = 256
CAPACITY_EVERY_S = 1.0
FAILURES_IN_A_ROW = 10


class RunScorer:
    def __init__(self, env: KernelEnv, run: RunWriter) -> None:
        self._env, self._run = env, run
        self._stopped, self._lock, self._failures = threading.Event(), threading.Lock(), 0

    def score(self, episodes: Iterable[PreparedEpisode]) -> Generator[PreparedEpisode, None, None]:
        """In the order given. Each is stored as soon as it is scored, whatever is still ahead of it."""
        # A thread is only started when there is work for it.
        threads = ThreadPoolExecutor(max(capacity_of(self._env), CLUSTER_THREADS))
        queue, running = deque[Future[PreparedEpisode]](), set[Future[PreparedEpisode]]()
        try:
            for prepared in episodes:
                while True:
                    while queue and queue[0].done():
                        yield queue.popleft().result()
                    # Asked each time, since a cluster's nodes come and go.
                    capacity, running = capacity_of(self._env), {each for each in running if not each.done()}
                    if len(running) < capacity and len(queue) < capacity + QUEUED:
                        break
                    wait(running, CAPACITY_EVERY_S, FIRST_COMPLETED)
                queue.append(threads.submit(self._finish, prepared))
                running.add(queue[-1])
            while queue:
                yield queue.popleft().result()
        finally:
            self._stopped.set()
            threads.shutdown(wait=False, cancel_futures=True)

    def _finish(self, prepared: PreparedEpisode) -> PreparedEpisode:
        episode, task = prepared.episode, prepared.task
        stored = self._run.episode(episode.id)
        if task and episode.outcome != "skipped":
            episode = self._with_verdicts(episode, task, _measured_before(stored, task))
        if prepared.masked:
            episode = episode.model_copy(update={"outcome": "unmeasured"})
        if episode != stored:
            if task:
                self._run.add_task(task)
            self._run.put(episode)
        return prepared._replace(episode=episode)

    def _with_verdicts(self, episode: StoredEpisode, task: Task, verdicts: dict[str, Verdict]) -> StoredEpisode:
        codes = [submission.kernel_code for submission in episode.submissions]
        for code in codes:
            verdicts[code] = verdicts.get(code) or self._verdict(task, code)
        scored = tuple(each.model_copy(update={"verdict": verdicts[each.kernel_code]}) for each in episode.submissions)
        outcome = "measured" if all(verdicts[code].measured for code in codes) else "unmeasured"
        return episode.model_copy(update={"submissions": scored, "outcome": outcome})

    def _verdict(self, task: Task, code: str) -> Verdict:
        if self._stopped.is_set():
            raise CancelledError  # or a closed environment would start new workers
        verdict = self._env.score(task, code)
        with self._lock:
            self._failures = self._failures + 1 if verdict.status == "infra_error" else 0
            if self._failures >= FAILURES_IN_A_ROW:
                raise SetupError(
                    f"this machine failed on {FAILURES_IN_A_ROW} submissions in a row: {verdict.cause} "
                    "`agent-env doctor` may say why. The same command resumes the run."
                )
        return verdict


def _measured_before(stored: StoredEpisode | None, task: Task) -> dict[str, Verdict]:
    """By their code, since the file or the task may have been edited."""
    if not stored or (stored.task_id, stored.task_sha256) != (task.id, task.sha256):
        return {}
    verdicts = {each.kernel_code: each.verdict for each in stored.submissions}
    return {code: verdict for code, verdict in verdicts.items() if verdict and verdict.measured}
