"""Turns a transcript into the episode that a run stores, and says in short what became of it."""

import hashlib
import json
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from agent_env.records import Task
from agent_env.runs.records import StoredEpisode
from agent_env.runs.rewards import stored_episode_reward
from agent_env.transcripts.code import find_code
from agent_env.transcripts.matching.matcher import Matcher
from agent_env.transcripts.matching.reference import without_examples
from agent_env.transcripts.records import Entry, Finding, ParsedTranscript

REPAIRS = ("none", "unique", "ambiguous")


class PreparedEpisode(NamedTuple):
    """An episode that has yet to be scored, or that is skipped."""

    episode: StoredEpisode
    task: Task | None
    unfinished: bool
    masked: bool = False
    """It stays unmeasured whatever its submissions earn."""


def prepare(entry: Entry, matcher: Matcher, submit_tools: Collection[str] = ()) -> PreparedEpisode:
    transcript = entry.transcript
    origin = {"id": entry.id, "source": entry.source, "source_line": entry.line, "source_format": transcript.format}
    if transcript.problem:
        skipped = {"stop_reason": "unreadable", "detail": transcript.problem, "outcome": "skipped"}
        return PreparedEpisode(StoredEpisode.model_validate({"group_id": "unreadable"} | origin | skipped), None, False)
    code = find_code(transcript, submit_tools)
    if transcript.submissions is None:
        code = code._replace(submissions=without_examples(transcript.messages, code.submissions))
    task, matched_by, evidence = matcher.match(entry, code.submissions)
    if not code.submissions:
        stop_reason, cause = "no_code", "it has no submission, and no whole block that defines ModelNew"
    else:
        stop_reason, cause = ("finished", "") if task else (matched_by, evidence)
    episode = StoredEpisode.model_validate(
        origin
        | {
            "group_id": _group_of(task, transcript),
            "task_id": task and task.id,
            "task_sha256": task and task.sha256,
            "model": transcript.model,
            "messages": transcript.messages,
            "tools": transcript.tools,
            "turns": transcript.turns,
            "submissions": code.submissions,
            "pay": transcript.pay,
            "source_task_id": transcript.task_id,
            "source_step": transcript.step,
            "source_score": transcript.score,
            "stop_reason": "unfinished" if code.cut and (task or not code.submissions) else stop_reason,
            "detail": "; ".join(filter(None, (cause, code.cut, *code.notes))),
            "outcome": "unmeasured" if task and code.submissions else "skipped",
            "matched_by": matched_by,
            "match_evidence": evidence,
        }
    )
    ending = transcript.ending
    # One that was skipped for want of a task is the only kind that rescoring may bring in.
    if not ending or (code.submissions if ending.outcome == "skipped" else not task):
        return PreparedEpisode(episode, task, bool(code.cut))
    kept = ending.model_dump() | {"detail": ending.detail or (episode.detail if ending.outcome == "skipped" else "")}
    if code.submissions:
        kept["outcome"] = "unmeasured"
    return PreparedEpisode(episode.model_copy(update=kept), task, bool(code.cut), ending.outcome == "unmeasured")


def finding_of(prepared: PreparedEpisode) -> Finding:
    episode, submissions = prepared.episode, prepared.episode.submissions
    reason = "no_code" if episode.stop_reason == "unfinished" else episode.stop_reason
    return Finding(
        id=episode.id,
        source=episode.source or "",
        line=episode.source_line,
        format=episode.source_format or "",
        task_id=episode.task_id,
        matched_by=episode.matched_by,
        evidence=episode.match_evidence,
        code=("draft" if submissions[-1].draft else "submission") if submissions else None,
        submissions=len(submissions),
        repair=max((each.repair for each in submissions), key=REPAIRS.index, default=None),
        unfinished=prepared.unfinished,
        skipped=reason if episode.outcome == "skipped" else None,
        detail=episode.detail,
        statuses=tuple(each.verdict.status for each in submissions if each.verdict),
        reward=stored_episode_reward(episode),
    )


def _group_of(task: Task | None, transcript: ParsedTranscript) -> str:
    if not task:
        return "unmatched"
    opening = list(takewhile(lambda message: message["role"] != "assistant", transcript.messages))
    return f"{task.id}/{hashlib.sha256(json.dumps([task.sha256, opening]).encode()).hexdigest()[:12]}"
