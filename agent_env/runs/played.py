"""Makes the stored form of an episode that a trainer or a server's client has played. Pure."""

import json
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_env.episode import CostedCall, Episode, Submission, costed_calls
from agent_env.records import Pay, Task
from agent_env.runs.records import UNDER_WAY, StoredEpisode, StoredSubmission, Turn
from agent_env.tools.arguments import ToolError, parse_arguments
from agent_env.tools.submit_kernel import SubmitArguments, SubmitKernel

Message = Mapping[str, Any]
STOP_FOR_STATUS: dict[str | None, str] = {"infra_error": "scorer_error", "task_error": "task_error"}
# These say nothing of what the model would have earned.
CUT_SHORT = (UNDER_WAY, "expired", "abandoned", *STOP_FOR_STATUS.values())
TEXT_KEYS = ("role", "content", "reasoning_content", "reasoning")
ID_CHARS = 16


@dataclass(frozen=True)
class Origin:
    """Where an episode stands in a training."""

    step: int | None = None
    group: str | None = None
    model: str | None = None
    key: str = field(default_factory=lambda: secrets.token_hex(ID_CHARS))
    """Episodes of one task and key are one episode, of which the latest version is kept."""


def stored_episode(
    episode: Episode, conversation: Iterable[Message], origin: Origin, pay: Pay, *, stop: str = "", failure: str = ""
) -> StoredEpisode:
    """`conversation` starts with the prompt. `stop` is why it ended, if the episode itself doesn't show that."""
    messages, turns, calls = _normalised(conversation)
    usual = "budget_spent" if episode.done else stop or "model_stopped"
    return _stored(
        episode.task,
        _placed(episode.submissions, calls),
        origin,
        ("scorer_error", failure) if failure and usual != UNDER_WAY else (usual, ""),
        messages=tuple(messages),
        turns=tuple(_with_costs(turns, messages, costed_calls(episode))),
        tools=tuple(episode.tools),
        pay=pay,
    )


def stored_submission(task: Task, submission: Submission, origin: Origin) -> StoredEpisode:
    """Code that was scored outside of any episode stands as an episode of its own."""
    return _stored(task, [StoredSubmission(**dict(submission))], origin, ("scored_alone", ""))


def call_messages(name: str, arguments: object, answer: str) -> list[Message]:
    """For one who sees a model's calls and none of its words. Each call stands as a whole reply."""
    call = {"function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": answer}]


def submitted_code(name: str, arguments: object) -> str | None:
    if name != SubmitKernel.name:
        return None
    try:
        return parse_arguments(SubmitArguments, arguments, SubmitKernel.usage()).kernel_code
    except ToolError:
        return None


def _stored(
    task: Task, submissions: Sequence[StoredSubmission], origin: Origin, stop: tuple[str, str], **fields: Any
) -> StoredEpisode:
    lost = [each.verdict for each in submissions if each.verdict and not each.verdict.measured]
    failures = ((STOP_FOR_STATUS[each.status], each.cause) for each in lost if each.status in STOP_FOR_STATUS)
    # Only an episode that is under way is ever replaced, which a report that follows the run relies on.
    reason, detail = stop if stop[0] == UNDER_WAY else next(failures, stop)
    group = [task.id, *([] if origin.step is None else [f"step {origin.step}"]), *filter(None, [origin.group])]
    return StoredEpisode(
        id=f"{task.id}#{origin.key[:ID_CHARS]}",
        # SQLite takes no half of a surrogate pair.
        group_id=", ".join(group).encode(errors="backslashreplace").decode(),
        task_id=task.id,
        task_sha256=task.sha256,
        model=origin.model,
        submissions=tuple(submissions),
        stop_reason=reason,
        detail=detail,
        outcome="unmeasured" if lost or reason in CUT_SHORT else "measured",
        source_step=origin.step,
        recorded_at=round(time.time(), 3),
        **fields,
    )


def _normalised(conversation: Iterable[Message]) -> tuple[list[dict[str, Any]], list[Turn], list[StoredSubmission]]:
    """Trainers give no ids to calls, and their arguments as objects. The last list has each call that holds code."""
    messages: list[dict[str, Any]] = []
    turns, with_code, count = [], [], 0
    unanswered: list[str] = []
    for at, given in enumerate(conversation):
        message = {key: given[key] for key in TEXT_KEYS if key in given}
        if given["role"] == "assistant":
            malformed, unanswered = [], []
            for call in given.get("tool_calls") or ():
                name, arguments = str(call["function"].get("name")), call["function"].get("arguments")
                text, is_object = _as_json(arguments)
                malformed += [] if is_object else [text]
                function = {"name": name, "arguments": text if is_object else "{}"}
                unanswered.append(call_id := f"call{count:05}")
                count += 1
                message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
                if (code := submitted_code(name, arguments)) is not None:
                    with_code.append(StoredSubmission(kernel_code=code, message=at, call_id=call_id))
            turns.append(Turn(message=at, malformed_calls=tuple(malformed)))
        elif given["role"] == "tool" and unanswered:
            message["tool_call_id"] = unanswered.pop(0)
        messages.append(message)
    return messages, turns, with_code


def _as_json(arguments: object) -> tuple[str, bool]:
    """With whether that is the text of an object."""
    text = ""
    try:
        text = (arguments or "{}") if isinstance(arguments, str) else json.dumps(arguments or {}, default=str)
        return text, isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return text, False


def _placed(submissions: Sequence[Submission], calls: list[StoredSubmission]) -> list[StoredSubmission]:
    """What was scored comes from the episode. The conversation only says where it stands, and may have lost it."""
    placed = []
    for submission in submissions:
        at = next((at for at, call in enumerate(calls) if call.kernel_code == submission.kernel_code), None)
        call = StoredSubmission(kernel_code=submission.kernel_code) if at is None else calls.pop(at)
        placed.append(call.model_copy(update={"verdict": submission.verdict}))
    return placed


def _with_costs(turns: list[Turn], messages: list[dict[str, Any]], costed: Sequence[CostedCall]) -> list[Turn]:
    """By their arguments, since a refused call has no cost. The last turn gets those that the conversation lost."""
    if not (costed and turns):
        return turns
    calls = [
        (at, (call["function"]["name"], _canonical(call["function"]["arguments"])))
        for at, turn in enumerate(turns)
        for call in messages[turn.message].get("tool_calls", ())
    ]
    placed = list(turns)
    for each in costed:
        wanted = each.cost.name, _canonical(_as_json(each.arguments)[0])
        found = next((number for number, (_, call) in enumerate(calls) if call == wanted), None)
        at = -1 if found is None else calls.pop(found)[0]
        placed[at] = placed[at].with_cost(each.cost)
    return placed


def _canonical(json_text: str) -> str:
    try:
        return json.dumps(json.loads(json_text), sort_keys=True)
    except (ValueError, RecursionError):
        return json_text
