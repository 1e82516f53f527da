"""Scores prepared episodes, many at once, into a run folder."""

import hashlib
import json
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from agent_env.env import KernelEnv, capacity_of
from agent_env.errors import SetupError
from agent_env.records import Task, Verdict
from agent_env.runs.folder import RunWriter
from agent_env.runs.records import StoredEpisode
from agent_env.transcripts.episodes import PreparedEpisode

# Enough that one slow build at the head of the queue leaves the scorer busy with the rest.
QUEUED = 256
FAILURES_IN_A_ROW = 10


class RunScorer:
    def __init__(self, env: KernelEnv, run: RunWriter) -> None:
        self._env, self._run = env, run
        self._stopped, self._lock, self._failures = threading.Event(), threading.Lock(), 0

    def score(self, episodes: Iterable[PreparedEpisode]) -> Generator[PreparedEpisode, None, None]:
        """In the order given. Each is stored as soon as it is scored, whatever is still ahead of it."""
        capacity = capacity_of(self._env)
        threads, queue = ThreadPoolExecutor(capacity), deque[Future[PreparedEpisode]]()
        try:
            for prepared in self._without_doubles(episodes) if len(self._run) else episodes:
                queue.append(threads.submit(self._finish, prepared))
                while queue and (len(queue) >= capacity + QUEUED or queue[0].done()):
                    yield queue.popleft().result()
            while queue:
                yield queue.popleft().result()
        finally:
            self._stopped.set()
            threads.shutdown(wait=False, cancel_futures=True)

    def _without_doubles(self, episodes: Iterable[PreparedEpisode]) -> Iterator[PreparedEpisode]:
        """Renaming a file or deleting a row changes ids, so a transcript would stay under its old id too."""
        ids, places = set[str](), dict[bytes, str]()
        for prepared in episodes:
            ids.add(prepared.episode.id)
            places[_digest(prepared.episode)] = prepared.episode.id
            yield prepared
        for old in self._run.episodes():
            if old.id not in ids and old.messages and (place := places.get(_digest(old))):
                emptied = {"messages": (), "turns": (), "submissions": (), "outcome": "skipped"}
                self._run.put(old.model_copy(update=emptied | {"stop_reason": "moved", "detail": f"it is now {place}"}))

    def _finish(self, prepared: PreparedEpisode) -> PreparedEpisode:
        episode, task = prepared.episode, prepared.task
        stored = self._run.episode(episode.id)
        if task and episode.outcome != "skipped":
            episode = self._with_verdicts(episode, task, _measured_before(stored, task))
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
        outcome = "unmeasured" if any(verdicts[code].reward is None for code in codes) else "measured"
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


def _digest(episode: StoredEpisode) -> bytes:
    return hashlib.sha256(json.dumps(episode.messages).encode()).digest()


def _measured_before(stored: StoredEpisode | None, task: Task) -> dict[str, Verdict]:
    """By their code, since the file or the task may have been edited."""
    if not stored or (stored.task_id, stored.task_sha256) != (task.id, task.sha256):
        return {}
    verdicts = {each.kernel_code: each.verdict for each in stored.submissions}
    return {code: verdict for code, verdict in verdicts.items() if verdict and verdict.reward is not None}
