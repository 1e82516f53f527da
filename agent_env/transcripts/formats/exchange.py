"""Tells what a row of JSON is, and reads it. Most are a prompt and one or more replies, under the usual names."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from agent_env.runs.records import StoredSubmission
from agent_env.tasks.table import id_text
from agent_env.transcripts.formats import anthropic, chat, inspect, ours, responses
from agent_env.transcripts.formats.conversation import Conversation, number_in, objects_in, text_of
from agent_env.transcripts.records import ParsedTranscript, Unreadable

Document = Mapping[str, Any]
Reply = Callable[[Conversation], None]
REQUESTS = ("request", "responses_create_params")
PROMPTS = ("messages", "conversations", "conversation", "prompt", "input")
REPLIES = ("completion", "response", "output")
ALTERNATIVES = ("chosen", "rejected")
WRAPPERS = ("transcripts", "episodes", "rollouts", "samples", "data")
METADATA = ("metadata", "extra_info", "info")
STEPS = ("step", "global_step", "global_steps")
SCORES = ("score", "reward")
# Trainers log all of an episode's turns as one completion, with the template's role names or without.
RESULTS_IN_TEXT = re.compile(
    r"(?<=</tool_call>)\s*+(?:<\|im_end\|>\s*+<\|im_start\|>)?(?:user\s++)?(?=<tool_response>)"
    r"|(?<=</tool_response>)\s*+(?!<tool_response>)(?:<\|im_end\|>\s*+<\|im_start\|>)?(?:assistant\n)?"
)


def is_message(value: Any, previous: Any) -> bool:
    """One message of a longer conversation. Anthropic's whole response is one only if it answers the row before."""
    if not isinstance(value, Mapping):
        return False
    if "stop_reason" in value:
        return "role" in value and isinstance(previous, Mapping) and previous.get("role") == "user"
    return "role" in value or {"from", "value"} <= set(value) or _is_item(value)


def rows_inside(value: Any) -> list[Any]:
    """Of an object such as `{"data": [...]}`, which only wraps other rows. Any other is its own single row."""
    if inspect.is_log(value):
        return [inspect.with_header(each, value) for each in value["samples"] if isinstance(each, Mapping)] or [value]
    if isinstance(value, Mapping) and not value.keys() & {*PROMPTS, *REPLIES, *REQUESTS, "choices", "role"}:
        return next((value[key] for key in WRAPPERS if value.get(key) and isinstance(value[key], list)), [value])
    return [value]


def read_document(document: Any) -> Iterator[ParsedTranscript]:
    if isinstance(document, list):
        document = {"messages": document}
    if not isinstance(document, Mapping):
        raise Unreadable("it is not an object")
    if "export_format" in document:
        yield from ours.from_export(document)
        return
    if inspect.is_sample(document):
        yield inspect.read_sample(document).model_copy(update={"task_id": _labels(document, {})["task_id"]})
        return
    request = next((document[key] for key in REQUESTS if isinstance(document.get(key), Mapping)), document)
    replies: list[Reply | None] = [*_replies(document)]
    if not replies and isinstance(code := document.get("kernel_code"), str):
        prompt = _prompt(request)
        if not prompt.turns:
            submission = StoredSubmission(kernel_code=code)
            yield ours.lone_submission("code", submission, prompt.messages, **_labels(document, request))
            return
    if not replies and not any(request.get(key) for key in PROMPTS):
        raise Unreadable(f"it is in no known format. Its keys are: {', '.join(document)[:200]}")
    labels, sides = _labels(document, request), [key for key in ALTERNATIVES if document.get(key)]
    for number, reply in enumerate(replies or [None]):
        if len(replies) > 1:
            # A row's one score can't be that of each of its replies.
            labels["score"] = _score_of_side(document, sides[number]) if len(sides) == len(replies) else None
        yield _prompt({} if _pair_holds_its_prompt(document) else request, reply).model_copy(update=labels)


def _score_of_side(document: Document, side: str) -> float | None:
    keys = (key for score in SCORES for key in (f"{side}_{score}", f"{score}_{side}"))
    return next((number_in(document[key]) for key in keys if key in document), None)


def _pair_holds_its_prompt(document: Document) -> bool:
    """TRL's implicit prompt. Such rows often repeat it, or the whole chosen side, in other columns."""
    first = document["chosen"][:1] if isinstance(document.get("chosen"), list) else []
    return any(isinstance(each, Mapping) and each.get("role") in ("system", "user") for each in first)


def _prompt(request: Document, reply: Reply | None = None) -> ParsedTranscript:
    conversation = Conversation("chat")
    if isinstance(request.get("instructions"), list):
        _add_messages(conversation, request["instructions"], "instructions")
    elif system := text_of(request.get("system") or request.get("instructions")):
        conversation.say("system", system)
    # In the Responses API, `conversation` and `prompt` are objects that only name something on the server.
    key = next((key for key in PROMPTS if request.get(key) and not _is_a_pointer(request[key])), "")
    if isinstance(text := request.get(key), str) and key in ("prompt", "input"):
        conversation.say("user", text)
    elif key:
        _add_messages(conversation, request[key], key)
    if reply:
        reply(conversation)
    if reason := request.get("finish_reason") or request.get("stop_reason"):
        conversation.stopped(reason)
    return conversation.transcript()


def _replies(document: Document) -> Iterator[Reply]:
    """Each is another way that the same prompt went on."""
    if document.get("choices"):
        for choice in objects_in(document["choices"], "choices"):
            yield partial(chat.add_choice, choice=choice, usage=document.get("usage"))
    elif "role" in document:
        yield partial(_add_messages, messages=[document], what="it")
    elif document.get("object") == "response" or _are_items(document.get("output")):
        yield partial(_add_response, response=document)
    else:
        keys = [key for key in ALTERNATIVES if document.get(key)] or [key for key in REPLIES if document.get(key)][:1]
        for key in keys:
            if isinstance(document[key], Mapping):
                yield from _replies(document[key])
            else:
                yield partial(_add_completion, completion=document[key], what=key)


def _add_response(conversation: Conversation, response: Document) -> None:
    responses.add_items(conversation, objects_in(response.get("output"), "output"))
    responses.add_status(conversation, response)


def _add_completion(conversation: Conversation, completion: Any, what: str) -> None:
    if isinstance(completion, str):
        conversation.format = "completion"
        parts = RESULTS_IN_TEXT.split(completion) if "<tool_response>" in completion else [completion]
        for number, part in enumerate(parts):
            if part.startswith("<tool_response>"):
                conversation.say("user", part)
            elif part or not number:
                conversation.reply(part)
    else:
        _add_messages(conversation, completion, what)


def _add_messages(conversation: Conversation, messages: Any, what: str) -> None:
    messages = objects_in(messages, what)
    if responses.has_items(messages):
        responses.add_items(conversation, messages)
        return
    for message in messages:
        (anthropic if anthropic.is_message(message) else chat).add_message(conversation, message)


def _is_a_pointer(value: Any) -> bool:
    return isinstance(value, Mapping) and "id" in value


def _is_item(value: Document) -> bool:
    return responses.has_items([value])


def _are_items(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, Mapping) and "type" in item for item in value)


def _labels(document: Document, request: Document) -> dict[str, Any]:
    outer = [document, request, document.get("response")]
    inner = [place.get(key) for place in outer if isinstance(place, Mapping) for key in METADATA]
    places = [place for place in (*outer, *inner) if isinstance(place, Mapping)]

    def first(*keys: str) -> str | None:
        return next(filter(None, (id_text(place.get(key)) for key in keys for place in places)), None)

    def number(*keys: str) -> float | None:
        numbers = (number_in(place.get(key)) for key in keys for place in places)
        return next((each for each in numbers if each is not None), None)

    step = number(*STEPS)
    level, problem = first("level"), first("problem_id")
    return {
        "task_id": first("task_id") or (f"level{level}/{problem}" if level and problem else None),
        "name": first("custom_id", "id"),
        "model": first("model"),
        "step": int(step) if step is not None and step.is_integer() and abs(step) < 2**53 else None,
        "score": number(*SCORES),
        "tools": tuple(map(_as_chat_tool, objects_in(request.get("tools") or document.get("tools"), "tools"))),
    }


def _as_chat_tool(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" in tool or "name" not in tool:
        return tool
    parameters = tool.get("parameters") or tool.get("input_schema") or {}
    function = {"name": tool["name"], "description": tool.get("description") or "", "parameters": parameters}
    return {"type": "function", "function": function}
