"""Stored messages in the form that chat templates take. Pure."""

import json
from collections.abc import Iterable
from typing import Any

from agent_env.exports.options import Options
from agent_env.exports.rows import Message
from agent_env.runs.truncation import has_truncation_mark
from agent_env.tasks.table import python_text


def normalised(stored: Message) -> Message:
    """Known keys only, text that is never null, and reasoning under one name. Arguments stay as they were written."""
    message = {"role": stored.get("role"), "content": _text(stored.get("content"))}
    if reasoning := _text(stored.get("reasoning_content") or stored.get("reasoning")):
        message["reasoning_content"] = reasoning
    if calls := stored.get("tool_calls"):
        message["tool_calls"] = [
            tool_call(call.get("id"), call["function"]["name"], call["function"].get("arguments")) for call in calls
        ]
    return message | {key: stored[key] for key in ("tool_call_id", "name") if stored.get(key)}


def tool_call(call_id: str | None, name: str, arguments: object) -> dict[str, Any]:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
    return {"id": call_id or "", "type": "function", "function": {"name": name, "arguments": text}}


def arguments_of(call: dict[str, Any]) -> dict[str, Any] | None:
    """None unless they are an object that every JSON reader takes."""
    try:
        arguments = _STRICT.decode(call["function"]["arguments"].strip() or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def code_in(call: dict[str, Any]) -> str:
    """As rescoring reads it: without a byte-order mark or CRLF."""
    code = (arguments_of(call) or {}).get("kernel_code")
    return python_text(code) if isinstance(code, str) else ""


def submits_cut_code(message: Message) -> bool:
    return any(has_truncation_mark(code_in(call)) for call in message.get("tool_calls", ()))


def calls_alone(message: Message) -> Message:
    """Without the prose and reasoning around its tool calls."""
    if "tool_calls" not in message:
        return message
    return {"role": message["role"], "content": "", "tool_calls": message["tool_calls"]}


def renumbered(messages: Iterable[Message]) -> list[Message]:
    """Servers' call ids are random, so equal conversations would differ. Mistral's template wants nine characters."""
    result: list[Message] = []
    unanswered: list[tuple[str, dict[str, Any]]] = []
    count = 0
    for message in messages:
        if calls := message.get("tool_calls"):
            unanswered = [(call["id"], call | {"id": f"call{count + n:05}"}) for n, call in enumerate(calls)]
            count += len(calls)
            message = message | {"tool_calls": [call for _, call in unanswered]}
        elif message["role"] == "tool" and unanswered:
            at = next((n for n, (old, _) in enumerate(unanswered) if old == message.get("tool_call_id")), 0)
            _, call = unanswered.pop(at)
            message = message | {"tool_call_id": call["id"], "name": call["function"]["name"]}
        result.append(message)
    return result


def in_dialect(messages: Iterable[Message], options: Options) -> list[Message]:
    return [_in_dialect(dict(message), options) for message in messages]


def _in_dialect(message: Message, options: Options) -> Message:
    if (reasoning := message.pop("reasoning_content", None)) and options.reasoning != "none":
        message[options.reasoning] = reasoning
    if options.arguments == "object" and "tool_calls" in message:
        message["tool_calls"] = [
            call | {"function": call["function"] | {"arguments": arguments_of(call) or {}}}
            for call in message["tool_calls"]
        ]
    return message


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text") if isinstance(part, dict) else part) for part in content)
    return content if isinstance(content, str) else ""


def _portable_number(text: str) -> float:
    number: float = json.loads(text)
    if not abs(number) < 2**63:
        raise ValueError(text)
    return number


_STRICT = json.JSONDecoder(parse_int=_portable_number, parse_float=_portable_number, parse_constant=_portable_number)
