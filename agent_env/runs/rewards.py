"""What a stored episode earns: what it was given, or what another formula gives it."""

from agent_env.formulas import Formula
from agent_env.reward import episode_reward
from agent_env.runs.records import StoredEpisode, StoredSubmission


def submission_reward(submission: StoredSubmission, formula: Formula | None = None) -> float | None:
    if not (verdict := submission.verdict):
        return None
    return formula.reward(verdict, submission.kernel_code) if formula else verdict.reward


def stored_episode_reward(episode: StoredEpisode, formula: Formula | None = None) -> float | None:
    if episode.outcome != "measured":
        return None
    return episode_reward([submission_reward(each, formula) for each in episode.submissions], episode.pay)
