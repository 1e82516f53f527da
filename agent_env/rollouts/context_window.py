"""Reads how much room is left for a reply from a server's refusal of a request that doesn't fit. Pure."""

import re
from dataclasses import dataclass
from typing import Self

LIMIT = re.compile(
    r"maximum context length (?:is|of) (\d+)"  # OpenAI, vLLM, SGLang, DeepSeek and OpenRouter
    r"|exceed context limit: \d+ \+ \d+ > (\d+)"  # Anthropic
    r"|`max_new_tokens` must be <= (\d+)"  # TGI and Together
    r"|max_model_len=max_total_tokens=(\d+)"  # vLLM, for a cap above the whole context
)
# Not vLLM's "at least N input tokens": it stops counting at the first token that doesn't fit.
PROMPT = re.compile(
    r"\((\d+) in the messages, \d+ in the completion\)"  # OpenAI, DeepSeek and vLLM
    r"|(?:your request has|your prompt contains) (\d+) input tokens"  # vLLM
    r"|(\d+) tokens from the input messages"  # SGLang
    r"|exceed context limit: (\d+) \+"  # Anthropic
    r"|Given: (\d+) `inputs` tokens"  # TGI and Together
    r"|\((\d+) of text input, (?:(\d+) of tool input, )?\d+ in the output\)"  # OpenRouter
)
LONGEST_REPLY = re.compile(r"supports at most (\d+) completion tokens")  # OpenAI and SGLang


@dataclass(frozen=True)
class ContextWindow:
    """In tokens. None for what the server didn't say."""

    limit: int | None = None
    prompt: int | None = None
    longest_reply: int | None = None

    @classmethod
    def stated_in(cls, refusal: str) -> Self:
        return cls(*(_number_in(refusal, pattern) for pattern in (LIMIT, PROMPT, LONGEST_REPLY)))

    @property
    def room(self) -> int | None:
        if self.limit is None or self.prompt is None:
            return self.longest_reply
        # Some versions of SGLang also refuse a request that fills the context exactly.
        return self.limit - self.prompt - 1


def _number_in(text: str, pattern: re.Pattern[str]) -> int | None:
    found = pattern.search(text)
    return sum(int(number) for number in found.groups() if number) if found else None
