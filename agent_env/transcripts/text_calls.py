"""Parses tool calls that a model wrote as text, in the Hermes form (JSON) and the Qwen form (XML). Pure."""

import json
import re
from typing import Any, NamedTuple

OPEN, CLOSE = "<tool_call>", "</tool_call>"
# Prose may mention the tag, so what follows must look like a call, or be the end. Qwen3-Coder may leave the tag out.
START = re.compile(r"<tool_call>\s*+(?:```(?:json)?\s*+)?(?=\{|<function=|\Z)|^(?=<function=)", re.MULTILINE)
END = re.compile(r"\s*+(?:```\s*+)?(?:</tool_call>)?")
OBJECT = re.compile(r'\{\s*+"')
NAME = re.compile(r'"name"\s*:\s*"([^"\n]{0,200})"')
FUNCTION = re.compile(r"<function=([^>\n]{0,200})>")
PARAMETER = re.compile(r"\s*+<parameter=([^>\n]{0,200})>\n?")
# Code may hold the closing tag, so that counts only where another tag follows it. Models also misspell it or leave it
# out, and the value then ends at the next tag that starts a line.
PARAMETER_END = re.compile(
    r"""\n?</param[^>\n]{0,20}>(?=\s*+(?:<parameter=|</function>|</tool_call>|\Z))
    | \n(?=<parameter=|(?:</function>|</tool_call>)\s*+(?:</tool_call>|<tool_call>|<function=|\Z))
    | \n(?=</function>[ \t\r]*+$)
    | (?P<next_call>\n(?=<tool_call>\s*+(?:\{|<function=)|<function=|</think>))""",
    re.MULTILINE | re.VERBOSE,
)
BROKEN_END = re.compile(r"</tool_call>|(?=<tool_call>\s*+(?:\{|<function=)|</think>)")
FUNCTION_END = re.compile(r"\s*+(?:</function>|(?=</tool_call>))")
DECODER = json.JSONDecoder(strict=False)


class TextCall(NamedTuple):
    name: str
    arguments: str
    """JSON text. In a call that is malformed or cut, whatever was written, which then is not valid JSON."""
    cut: bool = False
    span: range = range(0)
    """Where it stands in the text."""


class ParsedText(NamedTuple):
    content: str
    """The text around the calls."""
    calls: tuple[TextCall, ...]


def parse_text_calls(text: str) -> ParsedText:
    content: list[str] = []
    calls: list[TextCall] = []
    at = 0
    while start := START.search(text, at):
        content.append(text[at : start.start()])
        parse = _qwen if text.startswith("<function=", start.end()) else _hermes
        call, end = parse(text, start.end()) or _broken(text, start.end())
        calls.append(call._replace(span=range(start.start(), end)))
        at = END.match(text, end).end()  # type: ignore[union-attr]
    return ParsedText("".join([*content, text[at:]]).strip() if calls else text, tuple(calls))


def _hermes(text: str, at: int) -> tuple[TextCall, int] | None:
    """Decodes from the opening tag on, since the code may hold the closing one."""
    # Each decoding error counts the lines before it, which is slow where a model has repeated the tag endlessly.
    if not OBJECT.match(text, at):
        return None
    try:
        call, end = DECODER.raw_decode(text, at)
    except (ValueError, RecursionError):
        return None
    if not isinstance(call.get("name"), str):
        return None
    arguments = call.get("arguments", call.get("parameters", {}))
    return TextCall(call["name"], arguments if isinstance(arguments, str) else _as_json(arguments)), end


def _qwen(text: str, at: int) -> tuple[TextCall, int] | None:
    if not (function := FUNCTION.match(text, at)):
        return None
    arguments, at = {}, function.end()
    while parameter := PARAMETER.match(text, at):
        if not (closing := PARAMETER_END.search(text, parameter.end())):
            # No later call can have a whole parameter either.
            return TextCall(function[1].strip(), text[function.end() :], cut=CLOSE not in text[at:]), len(text)
        if closing["next_call"]:
            return TextCall(function[1].strip(), text[function.end() : closing.start()]), closing.start()
        arguments[parameter[1].strip()], at = text[parameter.end() : closing.start()], closing.end()
    end = FUNCTION_END.match(text, at)
    return (TextCall(function[1].strip(), _as_json(arguments)), end.end()) if end else None


def _broken(text: str, at: int) -> tuple[TextCall, int]:
    end = BROKEN_END.search(text, at + 1)
    written = text[at : end.start()] if end else text[at:]
    name = FUNCTION.match(written) or NAME.search(written)
    return TextCall(name[1] if name else "", f"{OPEN}{written}", cut=not end), at + len(written)


def _as_json(arguments: Any) -> str:
    return json.dumps(arguments, ensure_ascii=False)
