"""What a failed request means. Servers agree on little, so this goes by status and by their known words."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Literal

from agent_env.rollouts.context_window import ContextWindow

Kind = Literal[
    "unreachable",
    "timeout",
    "outage",
    "rate_limit",
    "not_json",
    "unreadable",
    "denied",
    "forbidden",
    "flagged",
    "not_found",
    "quota",
    "rejected",
    "context_overflow",
    "cut_call",
]

CONTEXT_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|maximum (model|prompt|allowed) length|max_model_len|prompt is too long"
    r"|max_tokens must be at least 1, got|input token count .{0,20}exceeds|`max_new_tokens` must be <="
    r"|supports at most \d+ completion tokens",
    re.IGNORECASE,
)
# Words can stand in any error, such as a crash's. These codes mean an overflow with a status of 500 too.
OVERFLOW_CODE = re.compile(r'"(code|type)":\s*"(context_length_exceeded|exceed_context_size_error)"')
# llama.cpp's cache, which all requests under way share, is full.
CACHE_FULL = "Context size has been exceeded"
FLAGGED = re.compile(r"flagged|moderation|content_filter|content_policy|invalid_prompt|data_inspection_failed")
# OpenRouter sets credit aside for each request under way, and has more once they have ended.
DEFERRED = "in_flight_budget"
# llama.cpp answers with 500 when the reply ends in the middle of a call.
CUT_CALL = re.compile(r"Failed to parse (tool call arguments|input at pos)")
QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|credit balance")


class ApiFailure(Exception):
    def __init__(self, kind: Kind, detail: str, retry_after_s: float | None = None, body: str = "") -> None:
        super().__init__(detail)
        self.kind, self.detail, self.retry_after_s = kind, detail, retry_after_s
        self.window = ContextWindow.stated_in(body)

    def reworded(self, detail: str) -> "ApiFailure":
        failure = ApiFailure(self.kind, detail, self.retry_after_s)
        failure.window = self.window
        return failure


def failure_of(status: int, body: str, headers: Mapping[str, str]) -> ApiFailure:
    retry_after_s = _retry_after_s(headers)
    kind = "rate_limit" if status == 402 and retry_after_s is not None else _kind_of(status, body)
    return ApiFailure(kind, f"HTTP {status}: {_message_in(body)}", retry_after_s, body)


def _kind_of(status: int, body: str) -> Kind:
    if status == 401:
        return "denied"
    if status in (404, 405):
        return "not_found"
    # Ahead of the other words, since these errors quote the model, which may write any of them.
    if status == 500 and CUT_CALL.search(body):
        return "cut_call"
    if status in (400, 403) and FLAGGED.search(body):
        return "flagged"
    if status == 402 and DEFERRED in body:
        return "rate_limit"
    if status == 402 or QUOTA.search(body):
        return "quota"
    if status == 429:
        return "rate_limit"
    if status == 403:
        return "forbidden"
    if OVERFLOW_CODE.search(body):
        return "context_overflow"
    if status in (408, 409) or status >= 500 or CACHE_FULL in body:
        return "outage"
    return "context_overflow" if CONTEXT_OVERFLOW.search(body) else "rejected"


def _message_in(body: str) -> str:
    with suppress(ValueError):
        match json.loads(body):
            case {"error": {"message": str(text)} | str(text)} | {"message": str(text)} | {"detail": str(text)}:
                return text
    return body


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) / per_second):
                return seconds
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
