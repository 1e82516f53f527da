"""Our own runs and exports, and anything else that holds a submission as such."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agent_env.quoting import fenced
from agent_env.records import Task
from agent_env.runs.records import (
    EXPORT_VERSION,
    INFERRED,
    NOT_THE_MODELS_FAULT,
    Outcome,
    StoredEpisode,
    StoredSubmission,
)
from agent_env.runs.rewards import stored_episode_reward, submission_reward
from agent_env.transcripts.formats import chat
from agent_env.transcripts.formats.conversation import Conversation, objects_in
from agent_env.transcripts.records import Ending, Message, ParsedTranscript, Unreadable

UNFINISHED = ("unfinished", "cut_off", "call_in_text", "api_error", "scorer_error")


def from_episode(episode: StoredEpisode, task: Task | None) -> ParsedTranscript:
    if episode.stop_reason == "unreadable":
        raise Unreadable(episode.detail)
    submissions = [submission.model_copy(update={"verdict": None}) for submission in episode.submissions]
    measured = all(submission_reward(each) is not None for each in episode.submissions)
    fields: dict[str, Any] = _provenance(submissions, episode.matched_by, episode.stop_reason) | {
        "ending": _ending(episode.outcome, episode.stop_reason, episode.detail, measured),
        "tools": episode.tools,
        "model": episode.model,
        "name": episode.id,
        "task_id": episode.task_id or episode.source_task_id,
        "task": task,
        "pay": episode.pay,
        "step": episode.source_step,
        "score": stored_episode_reward(episode) if episode.source_score is None else episode.source_score,
    }
    if fields["submissions"] is not None:
        # Submissions and turns point into the messages as they were stored.
        return ParsedTranscript(format="run", messages=episode.messages, turns=episode.turns, **fields)
    conversation = Conversation("run")
    for message in episode.messages:
        chat.add_message(conversation, message)
    return conversation.transcript(**fields)


def from_export(row: Mapping[str, Any]) -> Iterator[ParsedTranscript]:
    if row.get("export_version", EXPORT_VERSION) != EXPORT_VERSION:
        raise Unreadable("it was exported by a later agent-env. Upgrade to read it.")
    if row["export_format"] == "dpo":
        for side in ("chosen", "rejected"):
            yield _from_row({**row, **row[f"{side}_info"]}, ("prompt", side))
    else:
        yield _from_row(row, ("prompt", "completion", "messages"))


def lone_submission(
    format_name: str, submission: StoredSubmission, prompt: Sequence[Message] = (), **fields: Any
) -> ParsedTranscript:
    """Code with no conversation around it stands as the model's whole reply."""
    return ParsedTranscript(
        format=format_name,
        messages=(*prompt, {"role": "assistant", "content": fenced(submission.kernel_code)}),
        submissions=(submission.model_copy(update={"message": len(prompt)}),),
        **fields,
    )


def _from_row(row: Mapping[str, Any], columns: Sequence[str]) -> ParsedTranscript:
    conversation = Conversation("export")
    for column in columns:
        for message in objects_in(row.get(column), column):
            chat.add_message(conversation, message)
    last_reply = max((turn.message for turn in conversation.transcript().turns), default=None)
    cells = row.get("submissions", [{"message": last_reply, **row}])
    submissions = [StoredSubmission.model_validate(cell) for cell in cells]
    known = _provenance(submissions, row.get("matched_by"), row.get("stop_reason"))
    if source := row.get("task_source"):
        known["task"] = Task(id=row["task_id"], domain="exports", source=source, split=row.get("split"))
    if submissions and row.get("turns"):
        known["turns"] = row["turns"]
    if stop_reason := row.get("stop_reason"):
        # A submission's row has no outcome, and a null for its episode may be due to another submission.
        outcome: Any = row.get("outcome") or ("unmeasured" if stop_reason in NOT_THE_MODELS_FAULT else "measured")
        known["ending"] = _ending(outcome, stop_reason, "", all(cell.get("reward") is not None for cell in cells))
    return conversation.transcript(
        **known,
        step=row.get("source_step"),
        score=row.get("reward") if row.get("source_score") is None else row["source_score"],
        tools=objects_in(row.get("tools"), "tools"),
        model=row.get("model"),
        name=row.get("episode_id"),
        task_id=row.get("task_id"),
        pay=row.get("pay", "best"),
    )


def _ending(outcome: Outcome, stop_reason: str, detail: str, all_measured: bool) -> Ending:
    """An episode that lacked only a verdict, such as one that was played without a GPU, can be measured now."""
    if outcome == "unmeasured" and not all_measured and stop_reason not in NOT_THE_MODELS_FAULT:
        return Ending(outcome="measured", stop_reason=stop_reason)
    return Ending(outcome=outcome, stop_reason=stop_reason, detail=detail)


def _provenance(submissions: list[StoredSubmission], matched_by: str | None, stop_reason: str | None) -> dict[str, Any]:
    """A second rescoring must not pass a draft off as a submission, nor an inferred task as a stated one."""
    return {
        # A model that never submitted stays one, whatever is in its text, unless the server missed its call.
        "submissions": submissions if submissions or stop_reason != "call_in_text" else None,
        "verbatim": bool(submissions),
        "inferred_by": matched_by if matched_by in INFERRED else None,
        "cut": f"it was stored as {stop_reason}" if stop_reason in UNFINISHED else "",
    }
