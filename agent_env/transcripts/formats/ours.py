"""Our own runs and exports, and anything else that holds a submission as such."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from agent_env.quoting import fenced
from agent_env.records import Task
from agent_env.runs.records import EXPORT_VERSION, INFERRED, StoredEpisode, StoredSubmission
from agent_env.transcripts.formats import chat
from agent_env.transcripts.formats.conversation import Conversation, objects_in
from agent_env.transcripts.records import Message, ParsedTranscript, Unreadable

UNFINISHED = ("unfinished", "cut_off", "call_in_text", "api_error", "scorer_error")


def from_episode(episode: StoredEpisode, task: Task | None) -> ParsedTranscript:
    if episode.stop_reason == "unreadable":
        raise Unreadable(episode.detail)
    conversation = Conversation("run")
    for message in episode.messages:
        chat.add_message(conversation, message)
    submissions = [submission.model_copy(update={"verdict": None}) for submission in episode.submissions]
    # Submissions and turns point into the messages as they were stored.
    as_stored = {"messages": episode.messages, "turns": episode.turns} if submissions else {}
    return conversation.transcript(
        **_provenance(submissions, episode.matched_by, episode.stop_reason) | as_stored,
        tools=episode.tools,
        model=episode.model,
        name=episode.id,
        task_id=episode.task_id,
        task=task,
        pay=episode.pay,
    )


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
    return conversation.transcript(
        **known,
        tools=objects_in(row.get("tools"), "tools"),
        model=row.get("model"),
        name=row.get("episode_id"),
        task_id=row.get("task_id"),
        pay=row.get("pay", "best"),
    )


def _provenance(submissions: list[StoredSubmission], matched_by: str | None, stop_reason: str | None) -> dict[str, Any]:
    """A second rescoring must not pass a draft off as a submission, nor an inferred task as a stated one."""
    return {
        "submissions": submissions or None,
        "verbatim": bool(submissions),
        "inferred_by": matched_by if matched_by in INFERRED else None,
        "cut": f"it was stored as {stop_reason}" if stop_reason in UNFINISHED else "",
    }
