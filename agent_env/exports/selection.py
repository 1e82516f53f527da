"""Why an episode or a submission is left out. Each function gives a reason, or None to keep it."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from agent_env.exports.options import Options
from agent_env.exports.sources import SourceEpisode
from agent_env.runs.records import INFERRED
from agent_env.tasks.catalog import base_id

REASONS = {
    "damaged": "an episode whose record can't be read",
    "other_task": "its task was not asked for",
    "test_task": "its task is held out for testing (--test-tasks keeps these)",
    "other_model": "its model was not asked for",
    "inferred_task": "its task was inferred",
    "no_submission": "an episode with no code",
    "other_status": "its status was not asked for",
    "draft": "never submitted (--drafts keeps these)",
    "ambiguous_repair": "its indentation is a guess (--ambiguous-repairs keeps these)",
    "no_task": "no task was found for it",
    "unmeasured": "its reward is null",
    "not_correct": "its kernel is wrong, or did not run",
    "library_work": "it leaves work to libraries, so it is never preferred",
    "below_min_speedup": "below --min-speedup",
    "below_min_reward": "below --min-reward",
    "below_min_own_share": "below --min-own-share",
    "below_min_bound_share": "below --min-bound-share",
    "malformed_call": "it would teach a tool call that was cut, or failed to parse",
    "rebuilt": "its prompt or turn had to be rebuilt",
    "duplicate": "the same code as an earlier one (--no-dedup keeps these)",
    "no_partner": "nothing is left to pair it with in its context (see --across-turns)",
    "equal_rewards": "both sides earn the same",
    "within_noise": "the gap is within the timing noise or --min-gap",
    "over_max_per_task": "over --max-per-task",
}


def why_drop_episode(source: SourceEpisode, options: Options) -> str | None:
    episode = source.episode
    if not _matches(episode.task_id, options.tasks) and base_id(episode.task_id or "") not in options.tasks:
        return "other_task"
    if not options.test_tasks and source.split == "test":
        return "test_task"
    if not _matches(episode.model, options.models):
        return "other_model"
    if episode.matched_by in INFERRED and not options.inferred_tasks:
        return "inferred_task"
    return None


def why_drop_submission(source: SourceEpisode, number: int | None, options: Options) -> str | None:
    result = source.result(number)
    if options.statuses and result["status"] not in options.statuses:
        return "other_status"
    if result["draft"] and not options.drafts:
        return "draft"
    if result["repair"] == "ambiguous" and not options.ambiguous_repairs:
        return "ambiguous_repair"
    return None


def why_not_trainable(source: SourceEpisode, number: int, options: Options) -> str | None:
    if reason := why_drop_submission(source, number, options):
        return reason
    if not source.task or not source.episode.submissions[number].verdict:
        return "no_task"
    return "unmeasured" if source.rewards[number] is None else None


def why_below_minimum(result: Mapping[str, Any], options: Options) -> str | None:
    """`result` has a row's columns. A figure that is null meets no minimum."""
    for name in ("speedup", "reward", "own_share", "bound_share"):
        if (least := getattr(options, f"min_{name}")) is not None and (result[name] is None or result[name] < least):
            return f"below_min_{name}"
    return None


def why_not_positive(source: SourceEpisode, number: int, options: Options) -> str | None:
    result = source.result(number)
    if result["status"] != "correct":
        return "not_correct"
    return "library_work" if source.leaves_work(number) else why_below_minimum(result, options)


def _matches(name: str | None, patterns: tuple[str, ...]) -> bool:
    return not patterns or (name is not None and any(name == p or fnmatchcase(name, p) for p in patterns))
