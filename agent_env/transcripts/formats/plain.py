"""Plain text: a log with headings such as `User:` and `call → submit_kernel`, or just what a model wrote."""

import json
import re
from contextlib import suppress

from agent_env.transcripts.formats.conversation import Conversation, RawCall
from agent_env.transcripts.formats.headings import END_OF_TURN, headings_in
from agent_env.transcripts.records import ParsedTranscript

# A log that was captured from a terminal has these.
COLOUR = re.compile(r"\x1b\[[\d;]*m")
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
    conversation, text = Conversation("text"), COLOUR.sub("", text)
    reply, headings = _Reply(conversation), headings_in(text)
    ends = [*(heading.start for heading in headings), len(text)]
    if (opening := text[: ends[0]].strip()) and headings and headings[0].kind == "assistant":
        conversation.say("user", opening)
    else:
        reply.text.append(opening)
    for heading, end in zip(headings, ends[1:], strict=True):
        body, kind = END_OF_TURN.sub("", text[heading.end : end].strip()), heading.kind
        # A message's reasoning counts as older than its text, so reasoning that follows text starts the next one.
        goes_on = kind == "assistant" or (kind == "reasoning" and not any(reply.text))
        if kind != "call" and (reply.calls or not goes_on):
            reply.end()
        if kind == "call":
            arguments, after = _arguments(body.removeprefix(f"call{heading.tool}").lstrip())
            reply.calls.append(RawCall(heading.tool, arguments))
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
    # A web page puts non-breaking spaces between the JSON's tokens too.
    for text in (body, body.replace("\xa0", " ")):
        with suppress(ValueError, RecursionError):
            end = DECODER.raw_decode(text)[1] if text else 0
            return text[:end], text[end:].strip()
    return body, ""
