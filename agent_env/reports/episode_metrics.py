"""What one episode comes to. Pure."""

import re
from dataclasses import dataclass
from enum import IntEnum

from agent_env.records import Verdict
from agent_env.runs.records import StoredEpisode
from agent_env.runs.rewards import Formula, stored_episode_reward

MESSAGE_CHARS = 160
PLACE = re.compile(r"^line \d+( of \w+)?: ")
PARTICULARS = re.compile(r"(\. The first is at|; did you mean|\. Its last output:| \(detected at line).*")
NUMBER = re.compile(r"(?<![\w.])(?<!signal )(?<!code )(0x[0-9a-f]+|\d+(,\d{3})*(\.\d+)?(e[-+]?\d+)?)\b")


class FunnelStep(IntEnum):
    scored = 0
    submitted = 1
    compiled = 2
    ran = 3
    correct = 4
    faster = 5


@dataclass(frozen=True)
class EpisodeMetrics:
    episode: StoredEpisode
    reward: float | None
    paid: Verdict | None
    """Of the submission that sets the reward. Among failures, which all earn the same, the one that got furthest."""

    @property
    def scored(self) -> bool:
        return self.episode.outcome == "measured"

    @property
    def speedup(self) -> float | None:
        return self.paid.speedup if self.scored and self.paid else None

    @property
    def result(self) -> str:
        """A status where one explains the episode, else what does."""
        if self.scored:
            return self.paid.status if self.paid else "no_submission"
        if lost := next((each for each in verdicts_of(self.episode) if each.reward is None), None):
            return lost.status
        if self.episode.outcome == "unmeasured":
            return self.episode.stop_reason
        if self.episode.submissions and self.episode.matched_by in ("unmatched", "ambiguous"):
            return f"task_{self.episode.matched_by}"
        return "no_code" if self.episode.messages and not self.episode.submissions else self.episode.stop_reason


def metrics_of(episode: StoredEpisode, formula: Formula) -> EpisodeMetrics:
    reward = stored_episode_reward(episode, formula)
    counted = verdicts_of(episode)[-1 if episode.pay == "last" else 0 :]
    return EpisodeMetrics(
        episode, reward, max(counted, key=lambda each: (funnel_step_of(each), each.speedup or 0), default=None)
    )


def verdicts_of(episode: StoredEpisode) -> list[Verdict]:
    return [submission.verdict for submission in episode.submissions if submission.verdict]


def funnel_step_of(verdict: Verdict | None) -> FunnelStep:
    if not verdict:
        return FunnelStep.scored
    if verdict.status == "correct":
        return FunnelStep.faster if (verdict.speedup or 0) > 1 else FunnelStep.correct
    if verdict.status == "incorrect":
        return FunnelStep.ran
    return FunnelStep.compiled if verdict.phase == "run" and verdict.status != "compile_error" else FunnelStep.submitted


def kind_of_error(cause: str) -> str:
    """Its first line, less what differs between two cases of one mistake. Names stay: they say what to mend."""
    line = PLACE.sub("", cause.strip().partition("\n")[0][: 4 * MESSAGE_CHARS])
    return NUMBER.sub("N", PARTICULARS.sub("", line))[:MESSAGE_CHARS]
