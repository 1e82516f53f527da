"""A submission as a training example: what the model had seen, and the turn that it then wrote."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

from agent_env.env import DEFAULT_SUBMISSIONS
from agent_env.exports.messages import arguments_of, calls_alone, code_in, renumbered, tool_call
from agent_env.exports.rows import Message
from agent_env.exports.sources import OUR_TOOLS, SourceEpisode
from agent_env.quoting import fenced
from agent_env.records import Baseline, Device, EpisodeRules, ScoringOptions, Task
from agent_env.runs.records import StoredSubmission
from agent_env.runs.truncation import has_truncation_mark
from agent_env.tasks.table import python_text
from agent_env.tools.prompt import prompt_messages
from agent_env.tools.schemas import SUBMIT


@dataclass(frozen=True)
class Example:
    prompt: list[Message]
    turn: Message
    tools: list[dict[str, Any]]
    rebuilt: bool


def example_of(source: SourceEpisode, number: int, *, as_first_turn: bool = False) -> Example:
    """The turn holds the code that was scored and no other call, since only that code earned the reward."""
    submission = source.episode.submissions[number]
    opening = list(takewhile(lambda message: message["role"] != "assistant", source.messages))
    at = len(opening) if submission.message is None else submission.message
    written = source.messages[len(opening) : at]
    history = [_with_repairs(source, index) for index in range(len(opening), at)]
    by_call = source.offers_submit or not (submission.draft or source.submits_in_text)
    tools, rebuilt = source.tools, history != written

    if not any(message["role"] == "user" and message["content"] for message in opening):
        assert source.task and submission.verdict
        budget = max(DEFAULT_SUBMISSIONS, len(source.episode.submissions))
        baseline = source.run.manifest.config.get("rules", {}).get("baseline", "eager")
        opening = _our_prompt(source.task, submission.verdict.device, budget, baseline, submission.verdict.tf32)
        tools, by_call, rebuilt = OUR_TOOLS, True, True

    turn = None if submission.message is None else _as_written(source.messages[at], submission, by_call)
    # The prose of a later turn speaks of attempts that the opening doesn't hold.
    if not turn or (as_first_turn and history):
        turn, rebuilt = _code_alone(submission.kernel_code, by_call), True
    *prompt, turn = renumbered([*opening, *([] if as_first_turn else history), turn])
    return Example(prompt, turn, tools, rebuilt)


def _as_written(message: Message, submission: StoredSubmission, by_call: bool) -> Message | None:
    """None where the text is unfit to imitate: it lost its indentation, was cut, or doesn't hand the code in."""
    if submission.repair != "none" or _was_cut(message):
        return None
    if not by_call:
        holds_code = python_text(submission.kernel_code).strip() in python_text(message["content"])
        return message if holds_code and "tool_calls" not in message else None
    code = submission.kernel_code
    call = next((call for call in message.get("tool_calls", ()) if code_in(call) == python_text(code)), None)
    return message | {"tool_calls": [tool_call(call["id"], SUBMIT, {"kernel_code": code})]} if call else None


def _with_repairs(source: SourceEpisode, index: int) -> Message:
    """An earlier turn, with the code that was scored in place of any that was repaired."""
    message = source.messages[index]
    repaired = {s.original_code: s.kernel_code for s in source.episode.submissions if s.original_code is not None}
    if not any(code_in(call) in repaired for call in message.get("tool_calls", ()) if repaired):
        return calls_alone(message) if _was_cut(message) else message
    calls = [
        _with_code(call, repaired[code]) if (code := code_in(call)) in repaired else call
        for call in message["tool_calls"]
    ]
    return calls_alone(message) | {"tool_calls": calls}


def _with_code(call: dict[str, Any], code: str) -> dict[str, Any]:
    return tool_call(call["id"], call["function"]["name"], (arguments_of(call) or {}) | {"kernel_code": code})


def _code_alone(code: str, by_call: bool) -> Message:
    if by_call:
        return {"role": "assistant", "content": "", "tool_calls": [tool_call(None, SUBMIT, {"kernel_code": code})]}
    return {"role": "assistant", "content": fenced(code)}


def _was_cut(message: Message) -> bool:
    return any(has_truncation_mark(message.get(key, "")) for key in ("content", "reasoning_content"))


@lru_cache(maxsize=256)
def _our_prompt(task: Task, device: Device, budget: int, baseline: Baseline, tf32: bool) -> list[Message]:
    rules = EpisodeRules(submissions=budget, pay="best", free_compile_errors=False, one_shot=False)
    scoring = ScoringOptions(baseline=baseline, tf32=tf32)
    return [dict(message) for message in prompt_messages(task, device, rules, scoring)]
