"""Stops a run in which the scorer or the server keeps failing, before it uses up every episode that way."""

from collections import deque

from agent_env.errors import SetupError
from agent_env.rollouts.stops import Stop
from agent_env.runs.records import NOT_THE_MODELS_FAULT, SERVERS_FAULT, StoredEpisode

SCORER_FAILURES, OF_THE_LAST = 5, 100
# An outage fails all the episodes under way together, so the server's allowance is in rounds of them.
SERVER_ROUNDS, SERVER_FAILURES_AT_LEAST = 4, 8


class CircuitBreaker:
    def __init__(self, concurrency: int) -> None:
        self._scorer_failed = deque[bool](maxlen=OF_THE_LAST)
        self._in_a_row, self._allowed = 0, max(SERVER_ROUNDS * concurrency, SERVER_FAILURES_AT_LEAST)
        self._refused_tasks: set[str | None] = set()

    def watch(self, episode: StoredEpisode, stop: Stop) -> None:
        reason = stop.reason
        if episode.submissions:
            self._scorer_failed.append(reason == "scorer_error")
        if stop.of_the_task:
            # A task's samples come together, and a server that refuses one refuses them all.
            self._in_a_row += episode.task_id not in self._refused_tasks
            self._refused_tasks.add(episode.task_id)
        elif reason in SERVERS_FAULT:
            self._in_a_row += 1
        elif reason not in NOT_THE_MODELS_FAULT:
            self._in_a_row = 0
            self._refused_tasks.clear()
        if reason == "scorer_error" and (failures := sum(self._scorer_failed)) >= SCORER_FAILURES:
            raise SetupError(
                f"the scorer failed in {failures} of the last {len(self._scorer_failed)} episodes that used it "
                f"({episode.detail}). `agent-env doctor` checks this machine."
            )
        if self._in_a_row >= self._allowed:
            raise SetupError(f"the model's server failed {self._in_a_row} episodes in a row ({episode.detail})")
