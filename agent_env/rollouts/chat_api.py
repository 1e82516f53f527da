"""Chat Completions, as OpenAI, vLLM, SGLang and llama.cpp each speak it."""

from typing import Any

from pydantic import Field

from agent_env.records import Record
from agent_env.rollouts.options import Policy
from agent_env.rollouts.replies import Call, Json, ModelRequest, Reply, all_or_none, arguments_text

PATH = "/chat/completions"
FEWEST_TOKENS = 1
REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details")


class _Function(Record):
    name: str | None = None
    arguments: Any = None


class _ToolCall(Record):
    id: str | int | None = None
    function: _Function = _Function()
    extra_content: Any = None


class _Message(Record):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    tool_calls: list[_ToolCall] | None = None


class _Token(Record):
    logprob: float | None = None
    id: int | None = Field(default=None, description="llama.cpp's")


class _Logprobs(Record):
    content: list[_Token] | None = None


class _CompletionChoice(Record):
    message: _Message
    finish_reason: str | None = None
    matched_stop: Any = Field(default=None, description="SGLang's")
    logprobs: _Logprobs | None = None
    token_ids: tuple[int, ...] | None = Field(default=None, description="vLLM's")
    response_token_ids: tuple[int, ...] | None = Field(default=None, description="SGLang's")
    prompt_token_ids: tuple[int, ...] | None = Field(default=None, description="SGLang's")


class _Usage(Record):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Record):
    choices: list[_CompletionChoice] = Field(min_length=1)
    usage: _Usage | None = None
    prompt_token_ids: tuple[int, ...] | None = Field(default=None, description="vLLM's")


def body_of(request: ModelRequest, policy: Policy) -> Json:
    left_out = () if policy.send_reasoning else REASONING_FIELDS
    return {
        "messages": [{key: value for key, value in each.items() if key not in left_out} for each in request.messages],
        "tools": request.tools or None,
        policy.max_tokens_field: request.max_tokens,
        "logprobs": policy.logprobs or None,
        "return_token_ids": policy.token_ids or None,
    }


def reply_in(document: Any) -> Reply:
    completion = _Completion.model_validate(document)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    # SGLang writes an end token in place of one that it failed to sample, and reports an ordinary stop.
    if choice.matched_stop == "NaN happened":
        raise ValueError("the server's sampling met a NaN")
    message, content = choice.message, choice.message.content
    tokens = (choice.logprobs and choice.logprobs.content) or []
    kept = {field: value for field in ("refusal", *REASONING_FIELDS) if (value := getattr(message, field))}
    return Reply(
        message={"role": "assistant", "content": content, **kept},
        text=content if isinstance(content, str) else "".join(str(part.get("text", "")) for part in content or []),
        calls=tuple(map(_call_of, message.tool_calls or [])),
        finish_reason=choice.finish_reason,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
        logprobs=all_or_none([token.logprob for token in tokens]),
        prompt_token_ids=completion.prompt_token_ids or choice.prompt_token_ids,
        token_ids=choice.token_ids or choice.response_token_ids or all_or_none([token.id for token in tokens]),
    )


def _call_of(call: _ToolCall) -> Call:
    function = call.function
    return Call(str(call.id or ""), function.name or "", arguments_text(function.arguments), call.extra_content)
