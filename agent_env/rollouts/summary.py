"""Counts a run's episodes as they end, in flat memory."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from pydantic import Field

from agent_env.records import Record
from agent_env.runs.records import StoredEpisode
from agent_env.runs.rewards import stored_episode_reward


class RolloutSummary(Record):
    """Of the whole run, with what it held before it was resumed."""

    episodes: int
    kept: int = Field(description="of them, from before it was resumed")
    measured: int
    unmeasured: int = Field(description="their reward is None")
    correct: int = Field(description="measured, with a correct submission")
    mean_reward: float | None = Field(description="over the episodes that have a reward")
    stop_reasons: dict[str, int]
    statuses: dict[str, int] = Field(description="of the submissions")
    malformed_calls: int
    calls_in_text: int
    prompt_tokens: int
    completion_tokens: int


class RolloutStats:
    def __init__(self, planned: int) -> None:
        self.planned = planned
        self.busy = Counter[str]()
        self._counts, self._stop_reasons, self._statuses = Counter[str](), Counter[str](), Counter[str]()
        self._rewards, self._reward_sum = 0, 0.0

    @contextmanager
    def counting(self, activity: Literal["generating", "scoring"]) -> Iterator[None]:
        self.busy[activity] += 1
        try:
            yield
        finally:
            self.busy[activity] -= 1

    def add(self, episode: StoredEpisode, *, kept: bool = False) -> None:
        statuses = [each.verdict.status for each in episode.submissions if each.verdict]
        self._statuses.update(statuses)
        self._stop_reasons[episode.stop_reason] += 1
        self._counts[episode.outcome] += 1
        self._counts.update(episodes=1, kept=int(kept))
        self._counts["correct"] += episode.outcome == "measured" and "correct" in statuses
        for turn in episode.turns:
            self._counts.update(
                malformed_calls=len(turn.malformed_calls),
                calls_in_text=turn.calls_in_text,
                prompt_tokens=turn.prompt_tokens or 0,
                completion_tokens=turn.completion_tokens or 0,
            )
        if (reward := stored_episode_reward(episode)) is not None:
            self._rewards, self._reward_sum = self._rewards + 1, self._reward_sum + reward

    def summary(self) -> RolloutSummary:
        counts = {
            name: self._counts[name] for name, field in RolloutSummary.model_fields.items() if field.annotation is int
        }
        return RolloutSummary(
            **counts,
            mean_reward=self._reward_sum / self._rewards if self._rewards else None,
            stop_reasons=dict(self._stop_reasons.most_common()),
            statuses=dict(self._statuses.most_common()),
        )

    def describe(self) -> str:
        summary = self.summary()
        reward = "" if summary.mean_reward is None else f", reward {summary.mean_reward:.3f}"
        busy = f"{self.busy['generating']} generating, {self.busy['scoring']} scoring"
        return f"{summary.correct} correct, {summary.unmeasured} unmeasured{reward}; {busy}"
