"""An episode whose turns a trainer drives, and what it comes to."""

from typing import Any

from agent_env.env import KernelEnv, settings_of
from agent_env.records import Record, Task
from agent_env.reward import episode_reward
from agent_env.runs.records import StoredSubmission
from agent_env.runs.rewards import Formula, submission_reward


class EpisodeOutcome(Record):
    """The defaults are those of an episode with no submission."""

    reward: float | None = 0.0
    unmeasured_because: str = ""
    submitted: bool = False
    correct: bool = False


class TrainerEpisode:
    def __init__(self, env: KernelEnv, task: Task, formula: Formula) -> None:
        self._episode, self._formula, self._pay = env.reset(task), formula, settings_of(env).rules.pay
        self._failure = ""

    async def call(self, name: str, arguments: Any = None) -> str:
        try:
            return (await self._episode.acall(name, arguments)).observation
        except BaseException as error:
            # Trainers show a tool's exception to the model and play on, so it would pass for an episode worth 0.
            self._failure = f"{name} failed with {error!r}"
            raise

    def outcome(self) -> EpisodeOutcome:
        submissions = self._episode.submissions
        rewards = [
            submission_reward(StoredSubmission(kernel_code=each.kernel_code, verdict=each.verdict), self._formula)
            for each in submissions
        ]
        reward = None if self._failure else episode_reward(rewards, self._pay)
        return EpisodeOutcome(
            reward=reward,
            unmeasured_because=f"{self._episode.task.id}: {self._why_unmeasured()}" if reward is None else "",
            submitted=bool(submissions),
            correct=any(each.verdict.status == "correct" for each in submissions),
        )

    def _why_unmeasured(self) -> str:
        verdicts = (each.verdict for each in self._episode.submissions)
        causes = (f"{verdict.status} ({verdict.cause})" for verdict in verdicts if verdict.reward is None)
        return self._failure or next(causes, "the reward formula gave None")
