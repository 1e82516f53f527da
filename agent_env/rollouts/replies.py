"""A request and a reply, whichever API carries them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import pydantic_core

from agent_env.rollouts import finish_reasons
from agent_env.rollouts.options import Policy

Json = dict[str, Any]

# How Hermes, Qwen, Mistral, Llama, DeepSeek and gpt-oss open a call, and a call as bare JSON.
CALL_IN_TEXT = (
    r"(?:(?:<tool_call>|<function=|\[TOOL_CALLS\]|<\uff5ctool\u2581call\u2581begin|to=functions\.)(?s:.{0,40}?)"
    r"|\"name\"\s*:\s*\")(?:%s)|<tool_call>\s*[{<]"
)
JSON_CALL = re.compile(r"<tool_call>\s*(?=\{)")


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str
    extra_content: Any = None
    """Gemini signs its reasoning here, and refuses a history without it."""

    @property
    def malformed(self) -> bool:
        """Servers parse the calls in the history, and refuse a request in which one is not a JSON object."""
        try:
            return not isinstance(pydantic_core.from_json(self.arguments.strip() or "{}", allow_inf_nan=False), dict)
        except ValueError:
            return True


@dataclass(frozen=True)
class Reply:
    message: Json
    """As Chat Completions has it, without the calls."""
    text: str
    calls: tuple[Call, ...]
    finish_reason: str | None
    prompt_tokens: int | None
    completion_tokens: int | None
    logprobs: tuple[float, ...] | None = None
    prompt_token_ids: tuple[int, ...] | None = None
    token_ids: tuple[int, ...] | None = None
    items: tuple[Json, ...] = ()
    """The output of the Responses API, which wants it back as it was."""

    @property
    def refused(self) -> bool:
        return bool(self.message.get("refusal")) or self._finish in finish_reasons.REFUSED

    def is_cut(self, cap: int | None) -> bool:
        """Some servers report a cut reply as whole, and even close its call's JSON, so the count is checked too."""
        return self._finish in finish_reasons.CUT or bool(cap and (self.completion_tokens or 0) >= cap)

    def servers_fault(self, cap: int | None) -> str | None:
        """Why the way that it ends is not known to be the model's own, if it is not."""
        if self.refused or self.is_cut(cap) or self._finish in finish_reasons.BAD_CALL:
            return None
        if not self._finish:
            has_whole_calls = self.calls and not any(call.malformed for call in self.calls)
            return None if has_whole_calls else "the server gave no finish reason"
        if self._finish not in finish_reasons.STOPPED:
            return f"the server ended it with {self.finish_reason}"
        if self.calls or self.text.strip():
            return None
        if self._finish == "tool_calls":
            return "its finish reason is tool_calls, but it holds none"
        # A model that stops at once has still written the token that says so.
        return "no token was generated" if self.completion_tokens == 0 else None

    def without_calls(self) -> Self:
        return replace(self, calls=(), items=tuple(item for item in self.items if item["type"] != "function_call"))

    def calls_in_text(self, tool_names: Sequence[str]) -> int:
        return len(re.findall(CALL_IN_TEXT % "|".join(tool_names), self.answer))

    @property
    def invalid_json_in_text(self) -> bool:
        """A working parser leaves such a call in the text too, so it says nothing about the server."""
        try:
            for opening in JSON_CALL.finditer(answer := self.answer):
                json.JSONDecoder().raw_decode(answer, opening.end())
        except (ValueError, RecursionError):
            return True
        return False

    @property
    def _finish(self) -> str:
        return (self.finish_reason or "").lower()

    @property
    def answer(self) -> str:
        """The text after any reasoning that the server left in it."""
        return self.text.rpartition("</think>")[2]


@dataclass(frozen=True)
class ModelRequest:
    messages: Sequence[Json]
    items: Mapping[int, Sequence[Json]]
    """`Reply.items` of each earlier reply, by the index of its message."""
    tools: Sequence[Json]
    max_tokens: int | None
    seed: int | None


class Api(Protocol):
    PATH: str
    FEWEST_TOKENS: int
    """The lowest cap on a reply that servers accept."""

    def body_of(self, request: ModelRequest, policy: Policy) -> Json: ...

    def reply_in(self, document: Any) -> Reply:
        """Raises `ValueError` if the document holds no reply."""


def arguments_text(arguments: Any) -> str:
    """Some servers send the object itself."""
    return arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)


def all_or_none(values: Sequence[Any]) -> tuple[Any, ...] | None:
    """One value for each token is of no use with a gap in it."""
    return tuple(values) if values and None not in values else None
