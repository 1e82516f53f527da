"""The format `reward`: what happened, as it was written, with what it earned."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from agent_env.exports.messages import in_dialect, submits_cut_code
from agent_env.exports.options import Options
from agent_env.exports.row_store import RowStore
from agent_env.exports.rows import EpisodeRow, SubmissionCell, SubmissionRow, ToolCostCell, TurnCell
from agent_env.exports.selection import why_below_minimum, why_drop_submission
from agent_env.exports.sources import SourceEpisode, digest, tools_text
from agent_env.reward import episode_reward
from agent_env.runs.records import Turn

# JSON has no infinity. This is what OpenAI and vLLM write for a token with no chance.
LEAST_LOGPROB = -9999.0


def add_submissions(sources: Iterable[SourceEpisode], options: Options, store: RowStore) -> None:
    for source in sources:
        for number, reward in enumerate(source.rewards):
            result = source.result(number)
            if reason := why_drop_submission(source, number, options) or why_below_minimum(result, options):
                store.drop(reason, source.name(number))
            else:
                # An unmeasured copy must not stand in for a measured one.
                identity = digest(source.identity(number), reward is None) if options.dedup else None
                row = _submission_row(source, number, options)
                store.add(row, source.name(number), tf32=source.tf32(number), identity=identity)


def add_episodes(sources: Iterable[SourceEpisode], options: Options, store: RowStore) -> None:
    for source in sources:
        result = source.result(source.paid) | {"reward": (reward := source.episode_reward)}
        if reason := why_drop_submission(source, source.paid, options) or why_below_minimum(result, options):
            store.drop(reason, source.name())
        else:
            codes = [source.identity(number) for number in range(len(source.rewards)) if options.dedup]
            identity = digest(codes, reward is None) if codes else None
            store.add(_episode_row(source, options), source.name(), tf32=source.tf32(source.paid), identity=identity)


def _submission_row(source: SourceEpisode, number: int, options: Options) -> SubmissionRow:
    submission = source.episode.submissions[number]
    verdict = submission.verdict
    kernel, baseline, machine = (verdict.kernel, verdict.baseline, verdict.machine) if verdict else (None, None, None)
    end = None if submission.message is None else submission.message + 1
    return SubmissionRow(
        **source.setting(number) | source.origin() | source.result(number),
        submission=number,
        correct=verdict.status == "correct" if verdict and verdict.measured else None,
        episode_reward=source.episode_reward,
        stop_reason=source.episode.stop_reason,
        feedback=verdict.feedback if verdict else None,
        kernel_us=kernel.call_us if kernel else None,
        kernel_noise_us=kernel.noise_us if kernel else None,
        baseline_us=baseline.call_us if baseline else None,
        baseline_noise_us=baseline.noise_us if baseline else None,
        library_share=verdict.library_share if verdict else None,
        sandbox=machine.sandbox if machine else None,
        scorer_version=source.run.manifest.version,
        original_code=submission.original_code,
        task_source=source.task.source if source.task else None,
        messages=in_dialect(source.messages[:end], options),
        tools=tools_text(source.tools),
    )


def _episode_row(source: SourceEpisode, options: Options) -> EpisodeRow:
    episode = source.episode
    result: dict[str, Any] = source.result(source.paid) | {"reward": source.episode_reward}
    return EpisodeRow(
        **source.setting(source.paid) | source.origin() | result,
        outcome=episode.outcome,
        stop_reason=episode.stop_reason,
        pay=episode.pay,
        scorer_version=source.run.manifest.version,
        task_source=source.task.source if source.task else None,
        messages=in_dialect(source.messages, options),
        tools=tools_text(source.tools),
        turns=list(_turns(source)),
        submissions=[
            SubmissionCell(**source.result(number), message=submission.message, original_code=submission.original_code)
            for number, submission in enumerate(episode.submissions)
        ],
    )


def _turns(source: SourceEpisode) -> Iterator[TurnCell]:
    episode = source.episode
    stored = {turn.message: turn for turn in episode.turns}
    replies = [index for index, message in enumerate(source.messages) if message["role"] == "assistant"]
    for index in replies:
        turn = stored.get(index) or Turn(message=index)
        rewards = [reward for reward, s in zip(source.rewards, episode.submissions, strict=True) if s.message == index]
        # Our failure ends an episode on the turn that it struck, which may have meant to submit.
        struck = episode.outcome == "unmeasured" and index == replies[-1] and None not in source.rewards
        unknown = episode.outcome == "skipped" or struck or submits_cut_code(source.messages[index])
        yield TurnCell(
            message=index,
            submissions=len(rewards),
            reward=episode_reward(rewards, episode.pay) if rewards or not unknown else None,
            finish_reason=turn.finish_reason,
            cut=turn.cut,
            prompt_token_ids=list(turn.prompt_token_ids) if turn.prompt_token_ids else None,
            token_ids=list(turn.token_ids) if turn.token_ids else None,
            logprobs=[each if math.isfinite(each) else LEAST_LOGPROB for each in turn.logprobs or ()] or None,
            extends_previous=turn.extends_previous,
            tool_costs=[ToolCostCell(**dict(call)) for call in turn.tool_costs],
        )
