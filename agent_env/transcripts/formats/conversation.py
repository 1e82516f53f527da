"""Builds a transcript, message by message. Every reader ends here, so all formats come out alike."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from agent_env.runs.records import Turn
from agent_env.transcripts.reasoning import split_reasoning
from agent_env.transcripts.records import Message, ParsedTranscript, ToolUse, Unreadable
from agent_env.transcripts.text_calls import parse_text_calls

# An MCP client calls it `mcp__<server>__submit_kernel`, and gpt-oss `functions.submit_kernel`.
TOOL_PREFIX = re.compile(r"^(?:mcp__.*__|functions\.)")
TOOL_RESPONSE = re.compile(r"\s*+<tool_response>(.*)</tool_response>\s*", re.DOTALL)
NEXT_RESPONSE = re.compile(r"</tool_response>\s*+<tool_response>")
CUT_REASONS = (
    *("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "model_length"),
    *("content_filter", "abort"),
)


class RawCall(NamedTuple):
    name: Any
    arguments: Any
    """An object, or its JSON text."""
    id: Any = None


class Conversation:
    def __init__(self, format_name: str) -> None:
        self.format, self.cut = format_name, ""
        self._messages: list[Message] = []
        self._turns: list[Turn] = []
        self._unanswered: list[str] = []
        self._uses: list[ToolUse] = []
        self._use_by_id: dict[str, ToolUse] = {}
        self.folder = ""
        self._gap: int | None = None
        """How many messages there were at a damaged line that no call has followed yet."""

    def say(self, role: str, text: str) -> None:
        if role == "user" and (responses := TOOL_RESPONSE.fullmatch(text)):
            for response in NEXT_RESPONSE.split(responses[1]):
                self.result(response.strip())
        else:
            self._messages.append({"role": role, "content": text})

    def result(self, text: str, call_id: Any = None, failed: bool = False) -> None:
        """Without an id, it answers the oldest call that has no answer."""
        call_id = str(call_id or (self._unanswered[0] if self._unanswered else "call_unknown"))
        if call_id in self._unanswered:
            self._unanswered.remove(call_id)
        self._messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        self.note_result(call_id, text, failed)

    def reply(self, text: str, reasoning: str = "", calls: Iterable[RawCall] = ()) -> None:
        opened = bool(self._messages) and self._messages[-1]["content"].rstrip().endswith("\n<think>")
        thought, text = split_reasoning(text, opened)
        calls, in_text, self.cut = list(calls), 0, ""
        if not calls and (parsed := parse_text_calls(text)).calls:
            if self.format in ("chat", "hf", "completion", "sharegpt", "text"):
                self.format = "qwen" if "<function=" in text else "hermes"
            text, in_text = parsed.content, len(parsed.calls)
            calls = [RawCall(call.name, call.arguments) for call in parsed.calls]
            self.cut = "it ends inside a tool call" if parsed.calls[-1].cut else ""
        index, malformed = len(self._messages), list[str]()
        message: Message = {"role": "assistant", "content": text}
        if reasoning or thought:
            message["reasoning_content"] = "\n\n".join(filter(None, (reasoning, thought)))
        if calls:
            message["tool_calls"] = [_tool_call(call, f"call_{index}_{n}", malformed) for n, call in enumerate(calls)]
        if malformed and not in_text and not malformed[-1].endswith("}"):
            self.cut = "it ends inside a tool call"
        self._unanswered = [call["id"] for call in message.get("tool_calls", ())]
        self._messages.append(message)
        self._turns.append(Turn(message=index, malformed_calls=tuple(malformed), calls_in_text=in_text))
        for call in message.get("tool_calls", ()):
            self.note_call(RawCall(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"]))

    def damaged(self, line: int) -> None:
        self.cut, self._gap = f"line {line} is damaged", len(self._messages)

    def note_call(self, call: RawCall) -> None:
        """On its own, for a subagent's call: that changes the same files, and is no part of these messages."""
        reply, name = self._turns[-1].message if self._turns else 0, TOOL_PREFIX.sub("", str(call.name))
        use = ToolUse(
            reply, str(call.id), name, dict(call.arguments), str(self.folder), after_a_gap=self._gap is not None
        )
        self._uses.append(use)
        self._use_by_id[use.id], self._gap = use, None

    def note_result(self, call_id: Any, text: str, failed: bool) -> None:
        if use := self._use_by_id.get(str(call_id)):
            use.result, use.failed = text, failed

    def note_file(self, call_id: Any, path: str, text: str) -> None:
        if use := self._use_by_id.get(str(call_id)):
            use.file = path, text

    def stopped(self, reason: Any, usage: Any = None) -> None:
        """Why the last reply ended, and what it cost, in any vendor's words."""
        if reason in CUT_REASONS:
            self.cut = f"the reply stopped with {reason}"
        usage = usage if isinstance(usage, Mapping) else {}
        counts = {
            ours: count
            for ours, theirs in (("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens"))
            if isinstance(count := usage.get(ours, usage.get(theirs)), int)
        }
        if self._turns and isinstance(reason, str):
            ending = {"finish_reason": reason, "cut": reason in CUT_REASONS}
            self._turns[-1] = self._turns[-1].model_copy(update=ending | counts)

    def transcript(self, **fields: Any) -> ParsedTranscript:
        # Only where the log ends on its damaged line can no call in it have been run.
        if self._gap is not None and self._gap < len(self._messages):
            self.note_call(RawCall("", {}))
        known = {"format": self.format, "cut": self.cut, "messages": self._messages, "turns": self._turns}
        return ParsedTranscript.model_validate(known | {"uses": self._uses} | fields)


def text_of(content: Any) -> str:
    """Of a string, or of a list of parts. Images and the like have none."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(filter(None, (part if isinstance(part, str) else _text_of_part(part) for part in content)))
    return _json(content)


def objects_in(value: Any, what: str) -> list[dict[str, Any]]:
    """A list of objects. Tables often hold it, or each of them, as JSON text."""
    try:
        value = json.loads(value) if isinstance(value, str) else value or []
        if isinstance(value, list):
            value = [json.loads(each) if isinstance(each, str) else each for each in value]
    except ValueError:
        value = None
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise Unreadable(f"{what} is not a list of objects")
    return value


def number_in(value: Any) -> float | None:
    """Tables that have been through a spreadsheet hold numbers as text, and gaps as NaN."""
    with suppress(TypeError, ValueError, OverflowError):
        return number if math.isfinite(number := float(value)) else None
    return None


def _text_of_part(part: Any) -> str:
    text = part.get("text") if isinstance(part, Mapping) else None
    return text if isinstance(text, str) else ""


def _tool_call(call: RawCall, spare_id: str, malformed: list[str]) -> dict[str, Any]:
    """Bad arguments become `{}`, as in a rollout: no chat template renders them."""
    written = (call.arguments.strip() or "{}") if isinstance(call.arguments, str) else _json(call.arguments or {})
    try:
        arguments = json.loads(written, strict=False)
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        malformed.append(written)
        arguments = {}
    # Parquet gives every call the arguments of all the others, as nulls.
    arguments = {key: value for key, value in arguments.items() if value is not None}
    function = {"name": TOOL_PREFIX.sub("", str(call.name or "")), "arguments": _json(arguments)}
    return {"id": str(call.id or spare_id), "type": "function", "function": function}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
