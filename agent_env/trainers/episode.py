"""An episode whose turns a trainer drives, and what it comes to."""

import math
from collections.abc import Iterable
from typing import Any, get_args

from pydantic import Field

from agent_env.env import KernelEnv, settings_of
from agent_env.errors import InputError
from agent_env.records import Record, Status, Task
from agent_env.runs.paid import paid_verdict
from agent_env.runs.played import Message, Origin, stored_episode
from agent_env.runs.records import StoredEpisode


class EpisodeOutcome(Record):
    """The defaults are those of an episode with no submission."""

    reward: float | None = 0.0
    unmeasured_because: str = ""
    submitted: bool = False
    correct: bool = False
    status: Status | None = Field(default=None, description="of the submission that is paid, as are the figures")
    speedup: float | None = None
    bound_share: float | None = None
    own_share: float | None = None

    def metrics(self) -> dict[str, float | None]:
        """For a trainer's log, with the same keys for every episode. None where it has no such figure."""
        return {
            "submitted": float(self.submitted),
            "correct": float(self.correct),
            # So that a trainer's mean of it is the geometric mean, which one slow reference can't sway.
            "log2_speedup": math.log2(self.speedup) if self.speedup else None,
            "speedup": self.speedup,
            "bound_share": self.bound_share,
            "own_share": self.own_share,
        } | {f"status/{status}": float(self.status == status) for status in get_args(Status)}

    def known_metrics(self) -> dict[str, float]:
        """For a trainer that also sees unmeasured episodes, and takes a mean of whatever it is given."""
        known = {name: value for name, value in self.metrics().items() if value is not None}
        return known | {"unmeasured": float(self.reward is None)}


class TrainerEpisode:
    def __init__(self, env: KernelEnv, task: Task) -> None:
        self._episode, self._failure = env.reset(task), ""
        self._users_mistake: InputError | None = None
        self.task, self._pay = task, settings_of(env).rules.pay

    @property
    def messages(self) -> list[dict[str, str]]:
        return self._episode.messages

    @property
    def done(self) -> bool:
        return self._episode.done

    async def call(self, name: str, arguments: Any = None) -> str:
        try:
            return (await self._episode.acall(name, arguments)).observation
        except BaseException as error:
            # Trainers show a tool's exception to the model and play on, so it would pass for an episode worth 0.
            self._failure = f"{name} failed with {error!r}"
            if isinstance(error, InputError):
                self._users_mistake = error
            raise

    def outcome(self) -> EpisodeOutcome:
        """A formula that fails raises here, where it stops the training. It would mask every correct episode."""
        if self._users_mistake:
            raise self._users_mistake
        submissions = self._episode.submissions
        reward = None if self._failure else self._episode.reward
        return EpisodeOutcome(
            reward=reward,
            unmeasured_because=f"{self._episode.task.id}: {self._why_unmeasured()}" if reward is None else "",
            submitted=bool(submissions),
            correct=any(each.verdict.status == "correct" for each in submissions),
            **self._figures(),
        )

    def stored(self, conversation: Iterable[Message], origin: Origin, stop: str = "") -> tuple[Task, StoredEpisode]:
        stored = stored_episode(self._episode, conversation, origin, self._pay, stop=stop, failure=self._failure)
        return self.task, stored

    def _figures(self) -> dict[str, Any]:
        verdicts = [each.verdict for each in self._episode.submissions]
        lost = next((verdict for verdict in verdicts if not verdict.measured), None)
        if not (paid := lost or paid_verdict(verdicts, self._pay)):
            return {}
        return {name: getattr(paid, name) for name in ("status", "speedup", "bound_share", "own_share")}

    def _why_unmeasured(self) -> str:
        verdicts = (each.verdict for each in self._episode.submissions)
        causes = (f"{verdict.status} ({verdict.cause})" for verdict in verdicts if not verdict.measured)
        return self._failure or next(causes, "the reward formula gave None")
