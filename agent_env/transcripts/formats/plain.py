"""Plain text: a log with headings such as `reasoning` and `call → submit_kernel`, or just what a model wrote."""

import json
import re

from agent_env.transcripts.formats.conversation import Conversation, RawCall
from agent_env.transcripts.records import ParsedTranscript

HEADING = re.compile(
    r"^(?:(?P<role>reasoning|system|user|assistant)"
    r"|(?P<kind>call|result)[ \t]*+(?:→|->|←|<-)[ \t]*+(?P<tool>[\w.-]++))[ \t]*+$"
    r"|^<\|im_start\|>(?P<chatml>system|user|assistant|tool)$",
    re.MULTILINE,
)
TRUNCATION_NOTE = re.compile(r"\Areasoning \(truncated \d+ chars\): ")
DECODER = json.JSONDecoder(strict=False)


class _Reply:
    """Reasoning, text and calls have a heading each, and are one message."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self.reasoning, self.text, self.calls = list[str](), list[str](), list[RawCall]()

    def end(self) -> None:
        if any((*self.reasoning, *self.text, *self.calls)):
            self._conversation.reply("\n\n".join(filter(None, self.text)), "\n\n".join(self.reasoning), self.calls)
        self.reasoning, self.text, self.calls = [], [], []


def read_text(text: str) -> ParsedTranscript:
    conversation = Conversation("text")
    reply, headings = _Reply(conversation), list(HEADING.finditer(text))
    ends = [*(heading.start() for heading in headings), len(text)]
    reply.text.append(text[: ends[0]].strip())
    for heading, end in zip(headings, ends[1:], strict=True):
        body = text[heading.end() : end].strip().removesuffix("<|im_end|>")
        kind = heading["role"] or heading["kind"] or heading["chatml"]
        # A message's reasoning counts as older than its text, so reasoning that follows text starts the next one.
        goes_on = kind == "assistant" or (kind == "reasoning" and not any(reply.text))
        if kind != "call" and (reply.calls or not goes_on):
            reply.end()
        if kind == "call":
            arguments, after = _arguments(body.removeprefix(f"call{heading['tool']}").lstrip())
            reply.calls.append(RawCall(heading["tool"], arguments))
            reply.text.append(after)
        elif kind == "reasoning":
            reply.reasoning.append(TRUNCATION_NOTE.sub("", body))
        elif kind == "assistant":
            reply.text.append(body)
        elif kind in ("result", "tool"):
            conversation.result(body)
        else:
            conversation.say(kind, body)
    reply.end()
    return conversation.transcript()


def _arguments(body: str) -> tuple[str, str]:
    """The JSON of a call, and the text after it."""
    try:
        end = DECODER.raw_decode(body)[1] if body else 0
    except (ValueError, RecursionError):
        return body, ""
    return body[:end], body[end:].strip()
