"""Brings what a run of an earlier format holds up to date as it is read. The folder itself is never changed."""

from typing import Any

from agent_env.formulas import Formula
from agent_env.runs.records import StoredEpisode

# Format 1 stored neither its rules nor any reward, since there was only this one of each.
FORMULA_OF_FORMAT_1, JUDGE_RULES_OF_FORMAT_1 = Formula("log_speedup"), 1


def migrated_manifest(document: dict[str, Any]) -> dict[str, Any]:
    """`format` stays, since it says how to read the episodes."""
    if document.get("format", 1) != 1:
        return document
    return document | {"format": 1, "reward_formula": FORMULA_OF_FORMAT_1.name, "judge_rules": JUDGE_RULES_OF_FORMAT_1}


def migrated_episode(episode: StoredEpisode, format: int) -> StoredEpisode:
    if format != 1:
        return episode
    submissions = tuple(
        each.model_copy(update={"verdict": each.verdict and FORMULA_OF_FORMAT_1.paid(each.verdict, each.kernel_code)})
        for each in episode.submissions
    )
    return episode.model_copy(update={"submissions": submissions})
