"""Why an episode or a submission is left out. Each function gives a reason, or None to keep it."""

from fnmatch import fnmatchcase

from agent_env.exports.options import Options
from agent_env.exports.sources import SourceEpisode
from agent_env.runs.records import INFERRED
from agent_env.tasks.catalog import base_id

REASONS = {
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
    "below_min_speedup": "below --min-speedup",
    "below_min_reward": "below --min-reward",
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


def why_below_minimum(speedup: float | None, reward: float | None, options: Options) -> str | None:
    if options.min_speedup is not None and (speedup is None or speedup < options.min_speedup):
        return "below_min_speedup"
    if options.min_reward is not None and (reward is None or reward < options.min_reward):
        return "below_min_reward"
    return None


def why_not_positive(source: SourceEpisode, number: int, options: Options) -> str | None:
    result = source.result(number)
    if result["status"] != "correct":
        return "not_correct"
    return why_below_minimum(result["speedup"], result["reward"], options)


def _matches(name: str | None, patterns: tuple[str, ...]) -> bool:
    return not patterns or (name is not None and any(name == p or fnmatchcase(name, p) for p in patterns))
