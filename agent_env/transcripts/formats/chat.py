"""Chat Completions messages, and their close kin: HF and TRL messages, and ShareGPT turns."""

from collections.abc import Mapping
from typing import Any

from agent_env.transcripts.formats.conversation import Conversation, RawCall, objects_in, text_of
from agent_env.transcripts.records import Unreadable

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
}


def add_message(conversation: Conversation, message: Mapping[str, Any]) -> None:
    speaker = str(message.get("role") or message.get("from")).strip().lower()
    text = text_of(message.get("content") or message.get("value"))
    if message.get("from") and conversation.format == "chat":
        conversation.format = "sharegpt"
    if speaker not in ROLES:
        raise Unreadable(f"a message has the unknown role {speaker[:40]!r}")
    if speaker == "function_call":
        conversation.reply(f"<tool_call>{text}</tool_call>")
    elif ROLES[speaker] == "assistant":
        _add_reply(conversation, message, text)
    elif ROLES[speaker] == "tool" and "<tool_response>" not in text:
        conversation.result(text, message.get("tool_call_id"), bool(message.get("is_error")))
    else:
        conversation.say("system" if ROLES[speaker] == "system" else "user", text)


def add_choice(conversation: Conversation, choice: Mapping[str, Any], usage: Any) -> None:
    if isinstance(choice.get("message"), Mapping):
        add_message(conversation, {"role": "assistant", **choice["message"]})
    elif isinstance(choice.get("text"), str):
        conversation.reply(choice["text"])
    else:
        raise Unreadable("a choice has no message. The chunks of a stream must be joined first.")
    conversation.stopped(choice.get("finish_reason"), usage)


def _add_reply(conversation: Conversation, message: Mapping[str, Any], text: str) -> None:
    calls = [_call(call) for call in objects_in(message.get("tool_calls"), "tool_calls")]
    if isinstance(message.get("function_call"), Mapping):
        calls.append(_call(message["function_call"]))
    if conversation.format == "chat" and any(isinstance(call.arguments, Mapping) for call in calls):
        conversation.format = "hf"
    key = next((key for key in ("reasoning_content", "reasoning", "thinking") if message.get(key)), "")
    conversation.reply(text, text_of(message.get(key)), calls)
    conversation.stopped(message.get("finish_reason"))


def _call(call: Mapping[str, Any]) -> RawCall:
    if isinstance(custom := call.get("custom"), Mapping):
        return RawCall(custom.get("name"), {"kernel_code": custom.get("input")}, call.get("id"))
    if isinstance(function := call.get("function"), Mapping):
        return RawCall(function.get("name"), function.get("arguments"), call.get("id"))
    return RawCall(call.get("name") or function, call.get("arguments"), call.get("id"))
