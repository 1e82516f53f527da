"""Anthropic messages, whose calls and results are blocks of content."""

from collections.abc import Mapping
from typing import Any

from agent_env.transcripts.formats.conversation import Conversation, RawCall, text_of

CALLS = ("tool_use", "mcp_tool_use")
OWN_BLOCKS = (*CALLS, "tool_result", "thinking", "redacted_thinking")


def is_message(message: Mapping[str, Any]) -> bool:
    """Gateways put blocks of thinking beside `tool_calls`, in what is then a message of Chat Completions."""
    if not isinstance(message.get("content"), list) or message.get("tool_calls"):
        return False
    return "stop_reason" in message or any(block.get("type") in OWN_BLOCKS for block in _blocks(message))


def add_message(conversation: Conversation, message: Mapping[str, Any]) -> None:
    conversation.format = "anthropic"
    blocks, text = _blocks(message), text_of(message["content"])
    if message.get("role") == "assistant":
        thinking = text_of([block.get("thinking") for block in blocks])
        uses = [block for block in blocks if block.get("type") in CALLS]
        conversation.reply(text, thinking, [RawCall(use.get("name"), use.get("input"), use.get("id")) for use in uses])
        conversation.stopped(message.get("stop_reason"), message.get("usage"))
        return
    for block in blocks:
        if block.get("type") == "tool_result":
            conversation.result(text_of(block.get("content")), block.get("tool_use_id"), bool(block.get("is_error")))
    if text:
        conversation.say("user", text)


def _blocks(message: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [block for block in message["content"] if isinstance(block, Mapping)]
