"""The Responses API, with no state on the server: each request carries the whole history."""

from collections.abc import Iterator
from typing import Any

from agent_env.records import Record
from agent_env.rollouts.options import Policy
from agent_env.rollouts.replies import Call, Json, ModelRequest, Reply, all_or_none, arguments_text

PATH = "/responses"
FEWEST_TOKENS = 16


class _Logprob(Record):
    logprob: float | None = None


class _Part(Record):
    text: str | None = None
    refusal: str | None = None
    logprobs: list[_Logprob] | None = None


class _Item(Record):
    type: str
    status: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _ResponseUsage(Record):
    input_tokens: int | None = None
    output_tokens: int | None = None


class _Incomplete(Record):
    reason: str | None = None


class _Response(Record):
    output: list[_Item]
    status: str | None = None
    incomplete_details: _Incomplete | None = None
    usage: _ResponseUsage | None = None


def body_of(request: ModelRequest, policy: Policy) -> Json:
    include = ["reasoning.encrypted_content"] * policy.send_reasoning
    include += ["message.output_text.logprobs"] * policy.logprobs
    return {
        "input": list(_input_of(request, policy.send_reasoning)),
        # Unlike Chat Completions, this API is strict unless it is told not to be.
        "tools": [{"type": "function", "strict": False, **tool["function"]} for tool in request.tools] or None,
        "max_output_tokens": request.max_tokens,
        "store": False,
        "include": include or None,
    }


def _input_of(request: ModelRequest, send_reasoning: bool) -> Iterator[Json]:
    for index, message in enumerate(request.messages):
        if message["role"] == "tool":
            yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        elif message["role"] != "assistant":
            yield message
        else:
            calls = iter(message.get("tool_calls", ()))
            for item in request.items[index]:
                if item["type"] == "function_call":
                    call = next(calls)
                    item = {**item, "call_id": call["id"], **call["function"]}
                if send_reasoning:
                    yield {key: value for key, value in item.items() if value is not None}
                elif item["type"] != "reasoning":
                    # An item's id ties it to its reasoning, and OpenAI refuses the one without the other.
                    yield {key: value for key, value in item.items() if value is not None and key != "id"}


def reply_in(document: Any) -> Reply:
    response = _Response.model_validate(document)
    if response.status not in (None, "completed", "incomplete") or not (response.output or response.status):
        raise ValueError(f"its status is {response.status}")
    said = [part for item in response.output if item.type == "message" for part in item.content or []]
    thought = [part for item in response.output if item.type == "reasoning" for part in _thoughts_in(item)]
    text = "".join(part.text or "" for part in said)
    kept = {
        "reasoning": "\n\n".join(part.text for part in thought if part.text),
        "refusal": "".join(part.refusal or "" for part in said),
    }
    calls = tuple(
        Call(item.call_id or "", item.name or "", arguments_text(item.arguments))
        for item in response.output
        if item.type == "function_call"
    )
    usage = response.usage or _ResponseUsage()
    return Reply(
        message={"role": "assistant", "content": text or None, **{key: value for key, value in kept.items() if value}},
        text=text,
        calls=calls,
        finish_reason=_finish_reason(response, bool(calls)),
        prompt_tokens=usage.input_tokens,
        completion_tokens=usage.output_tokens,
        logprobs=all_or_none([token.logprob for part in said for token in part.logprobs or []]),
        items=tuple(document["output"]),
    )


def _thoughts_in(item: _Item) -> list[_Part]:
    """Open models give their reasoning, and hosted ones a summary of it."""
    return item.content or item.summary or []


def _finish_reason(response: _Response, has_calls: bool) -> str | None:
    """In the words of Chat Completions."""
    if reason := response.incomplete_details and response.incomplete_details.reason:
        return "length" if reason == "max_output_tokens" else reason
    if "incomplete" in (response.status, *(item.status for item in response.output)):
        return "length"
    return response.status and ("tool_calls" if has_calls else "stop")
