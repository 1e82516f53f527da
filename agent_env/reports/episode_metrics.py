"""What one episode comes to. Pure."""

import re
from dataclasses import dataclass

from agent_env.formulas import Formula
from agent_env.records import Verdict
from agent_env.runs.paid import paid_verdict
from agent_env.runs.records import StoredEpisode
from agent_env.runs.rewards import stored_episode_reward

MESSAGE_CHARS = 160
PLACE = re.compile(r"^line \d+( of \w+)?: ")
PARTICULARS = re.compile(r"(\. The first is at|; did you mean|\. Its last output:| \(detected at line).*")
NUMBER = re.compile(r"(?<![\w.])(?<!signal )(?<!code )(0x[0-9a-f]+|\d+(,\d{3})*(\.\d+)?(e[-+]?\d+)?)\b")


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
        if lost := next((each for each in verdicts_of(self.episode) if not each.measured), None):
            return lost.status
        if self.episode.outcome == "unmeasured":
            return self.episode.stop_reason
        if self.episode.submissions and self.episode.matched_by in ("unmatched", "ambiguous"):
            return f"task_{self.episode.matched_by}"
        return "no_code" if self.episode.messages and not self.episode.submissions else self.episode.stop_reason


def metrics_of(episode: StoredEpisode, formula: Formula | None) -> EpisodeMetrics:
    reward = stored_episode_reward(episode, formula)
    return EpisodeMetrics(episode, reward, paid_verdict(verdicts_of(episode), episode.pay))


def verdicts_of(episode: StoredEpisode) -> list[Verdict]:
    return [submission.verdict for submission in episode.submissions if submission.verdict]


def kind_of_error(cause: str) -> str:
    """Its first line, less what differs between two cases of one mistake. Names stay: they say what to mend."""
    line = PLACE.sub("", cause.strip().partition("\n")[0][: 4 * MESSAGE_CHARS])
    return NUMBER.sub("N", PARTICULARS.sub("", line))[:MESSAGE_CHARS]
