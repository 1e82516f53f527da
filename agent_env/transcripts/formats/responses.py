"""The Responses API, where one reply is a run of items."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from agent_env.transcripts.formats import chat
from agent_env.transcripts.formats.conversation import Conversation, RawCall, text_of

Item = Mapping[str, Any]
CALLS = ("function_call", "custom_tool_call", "mcp_call", "local_shell_call", "shell_call", "apply_patch_call")
RESULTS = tuple(f"{call}_output" for call in CALLS)


def has_items(items: Sequence[Item]) -> bool:
    return any(item.get("type") in (*CALLS, *RESULTS, "reasoning") for item in items)


def add_items(conversation: Conversation, items: Sequence[Item]) -> None:
    conversation.format = "responses"
    for from_model, run in groupby(items, key=_is_from_model):
        if from_model:
            _add_reply(conversation, list(run))
            continue
        for item in run:
            if item.get("type") in RESULTS:
                conversation.result(text_of(item.get("output")), item.get("call_id"), item.get("status") == "failed")
            else:
                chat.add_message(conversation, item)


def add_status(conversation: Conversation, response: Item) -> None:
    details = response.get("incomplete_details")
    status = response.get("status") or "completed"
    conversation.stopped(details.get("reason") if isinstance(details, Mapping) else status, response.get("usage"))
    if status != "completed":
        conversation.cut = conversation.cut or f"the response is {status}"


def _call(item: Item) -> RawCall:
    """The API's built-in tools have no name, and their arguments under a key of their own."""
    arguments = item.get("arguments") or item.get("action") or item.get("operation")
    return RawCall(
        item.get("name") or item["type"], arguments or {"kernel_code": item.get("input")}, item.get("call_id")
    )


def _is_from_model(item: Item) -> bool:
    return item.get("role", "assistant") in ("assistant", None) and item.get("type") not in RESULTS


def _add_reply(conversation: Conversation, items: Sequence[Item]) -> None:
    text = text_of([text_of(item.get("content")) for item in items if item.get("type") in ("message", None)])
    thoughts = [item.get("content") or item.get("summary") for item in items if item.get("type") == "reasoning"]
    calls = [_call(item) for item in items if item.get("type") in CALLS]
    conversation.reply(text, text_of([text_of(thought) for thought in thoughts]), calls)
    if any(item.get("status") == "incomplete" for item in items):
        conversation.cut = "the response is incomplete"
