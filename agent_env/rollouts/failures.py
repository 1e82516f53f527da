"""What a failed request means. Servers agree on little, so this goes by status and by their known words."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Literal

Kind = Literal[
    "unreachable",
    "timeout",
    "outage",
    "rate_limit",
    "not_json",
    "unreadable",
    "denied",
    "not_found",
    "quota",
    "rejected",
    "context_overflow",
    "cut_call",
]

CONTEXT_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|prompt|allowed) length|max_model_len|prompt is too long"
    r"|max_tokens must be at least 1, got|input token count .{0,20}exceeds",
    re.IGNORECASE,
)
# llama.cpp answers with 500 when the reply ends in the middle of a call.
CUT_CALL = re.compile(r"Failed to parse (tool call arguments|input at pos)")
QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|credit balance")


class ApiFailure(Exception):
    def __init__(self, kind: Kind, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(detail)
        self.kind, self.detail, self.retry_after_s = kind, detail, retry_after_s


def failure_of(status: int, body: str, headers: Mapping[str, str]) -> ApiFailure:
    return ApiFailure(_kind_of(status, body), f"HTTP {status}: {_message_in(body)}", _retry_after_s(headers))


def _kind_of(status: int, body: str) -> Kind:
    if status in (401, 403):
        return "denied"
    if status in (404, 405):
        return "not_found"
    # Ahead of the other words, since this error quotes the model, which may write any of them.
    if status == 500 and CUT_CALL.search(body):
        return "cut_call"
    if status == 402 or QUOTA.search(body):
        return "quota"
    if status == 429:
        return "rate_limit"
    if CONTEXT_OVERFLOW.search(body):
        return "context_overflow"
    return "outage" if status in (408, 409) or status >= 500 else "rejected"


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
