"""An episode as the page shows it: a list of blocks in the order of reading. Pure."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from agent_env.records import Task, Verdict
from agent_env.reports.episode_metrics import EpisodeMetrics
from agent_env.reports.wording import percent, times
from agent_env.runs.records import StoredEpisode, StoredSubmission, Turn
from agent_env.tools.units import format_time

Block = dict[str, Any]


def episode_view(metrics: EpisodeMetrics, task: Task | None) -> dict[str, Any]:
    """Picks its fields one by one, so that a verdict's seeds never reach the page."""
    episode = metrics.episode
    # Among failures, or with no reward at all, none was paid.
    paid = metrics.paid if metrics.speedup else None
    place = f"{episode.source}, line {episode.source_line}" if episode.source_line else episode.source
    facts = {
        "Model": episode.model,
        "Step": None if episode.source_step is None else f"{episode.source_step:,}",
        "Recorded": episode.recorded_at and f"{datetime.fromtimestamp(episode.recorded_at, UTC):%Y-%m-%d %H:%M:%S} UTC",
        "Ended": ": ".join(filter(None, [episode.stop_reason, episode.detail])),
        "Paid for": f"the {episode.pay} submission" if len(episode.submissions) > 1 else None,
        "Transcript": place,
        "Format": episode.source_format,
        "Task found by": ": ".join(filter(None, [episode.matched_by, episode.match_evidence])),
    }
    blocks = _blocks(episode, paid)
    if task:
        blocks.insert(0, {"kind": "reference", "title": "The task's reference", "text": task.source})
    return {"facts": [[name, value] for name, value in facts.items() if value], "blocks": blocks}


def _blocks(episode: StoredEpisode, paid: Verdict | None) -> list[Block]:
    turns = {turn.message: turn for turn in episode.turns}
    unshown = {number: _submission(number, each, paid) for number, each in enumerate(episode.submissions)}
    answered: dict[str | None, Block] = {}
    blocks: list[Block] = []
    replies = 0
    for index, message in enumerate(episode.messages):
        role, text = str(message.get("role")), _text(message.get("content"))
        if role == "assistant":
            replies += 1
            own = {number: each for number, each in enumerate(episode.submissions) if each.message == index}
            blocks += _reply(message, replies, turns.get(index), list(own.values()))
            answered = {each.call_id: unshown[number] for number, each in own.items()}
            blocks += [unshown.pop(number) for number in own]
        elif (card := answered.get(message.get("tool_call_id"))) and card["feedback"] and card["feedback"] in text:
            card["feedback"] = text
        elif role != "tool":
            blocks.append(
                {"kind": "message" if replies else "prompt", "title": f"{role.title()} message", "text": text}
            )
        else:
            blocks.append({"kind": "message", "title": "Tool result", "text": text})
    return [*blocks, *unshown.values()]


def _reply(
    message: dict[str, Any], number: int, turn: Turn | None, submissions: list[StoredSubmission]
) -> Iterator[Block]:
    notes = []
    if turn:
        notes = [
            "" if turn.completion_tokens is None else f"{turn.completion_tokens:,} tokens",
            "" if turn.generation_s is None else f"{turn.generation_s:.1f} s",
            "cut off at the token limit" if turn.cut or turn.finish_reason == "length" else "",
        ]
    yield {"kind": "turn", "title": f"Turn {number}", "text": ", ".join(filter(None, notes))}
    if reasoning := _text(message.get("reasoning_content") or message.get("reasoning")):
        yield {"kind": "reasoning", "title": "Reasoning", "text": reasoning}
    if content := _text(message.get("content")).strip():
        yield {"kind": "prose", "text": content}
    scored_calls = {submission.call_id for submission in submissions if not submission.draft}
    for call in message.get("tool_calls") or ():
        if call.get("id") not in scored_calls:
            name, arguments = call["function"]["name"], _text(call["function"].get("arguments"))
            yield {"kind": "message", "title": f"Calls {name}", "text": "" if arguments == "{}" else arguments}
    for arguments in turn.malformed_calls if turn else ():
        yield {"kind": "reasoning", "title": "Arguments that could not be used, as written", "text": arguments}


def _submission(number: int, submission: StoredSubmission, paid: Verdict | None) -> Block:
    verdict, notes = submission.verdict, []
    if verdict and verdict.speedup and verdict.kernel and verdict.baseline:
        mode = (verdict.baseline_mode or "eager") + " with TF32" * verdict.tf32
        against = f"{format_time(verdict.baseline.call_us)} ({mode})"
        notes.append(f"{times(verdict.speedup)}: {format_time(verdict.kernel.call_us)} against {against}")
        if verdict.baseline_mode != "eager" and verdict.speedup_over_eager:
            notes.append(f"{times(verdict.speedup_over_eager)} over eager")
    if verdict and verdict.bound_share:
        notes.append(f"{percent(verdict.bound_share)} of the bound")
    if verdict and verdict.left_share:
        notes.append(f"{percent(verdict.left_share)} left to libraries")
    elif verdict and verdict.library_share and not verdict.attribution:
        notes.append(f"{percent(verdict.library_share)} in PyTorch's operators")
    if submission.repair != "none":
        notes.append(f"indentation restored ({submission.repair})")
    return {
        "kind": "submission",
        "title": "Draft, never submitted" if submission.draft else f"Submission {number + 1}",
        "number": number,
        "paid": paid is not None and verdict is paid,
        "status": verdict.status if verdict else "not_scored",
        "notes": notes,
        "text": submission.kernel_code,
        "original": submission.original_code,
        "feedback": verdict.feedback or verdict.cause if verdict else "",
    }


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(_text(part.get("text", part) if isinstance(part, dict) else part) for part in content)
    return content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)
