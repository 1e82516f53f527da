"""Finds the keys among a rollout's options, and keeps them out of whatever is stored or shown."""

import os
import re
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pydantic import JsonValue

from agent_env.errors import InputError
from agent_env.rollouts.options import Endpoint

HIDDEN = "[hidden]"
# The SDK insists on a key, and local servers accept any.
DUMMY_KEY = "EMPTY"
SECRET_FIELD = re.compile(r"(api|access|auth)[-_]?(key|token)|secret|password|authorization|credential", re.IGNORECASE)
# Also `eos_token` and `cache_key`, so these count only with a long value.
DOUBTFUL_FIELD = re.compile(r"(key|token)s?$", re.IGNORECASE)
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# Text of this length occurs nowhere by chance.
UNMISTAKABLE_CHARS = 16


class Credentials:
    def __init__(self, endpoint: Endpoint, extra_body: dict[str, JsonValue]) -> None:
        given = endpoint.api_key.get_secret_value() if endpoint.api_key else os.environ.get("OPENAI_API_KEY", "")
        self.api_key = _fit_for_a_header("the API key", given) or DUMMY_KEY
        if not all(map(HEADER_NAME.fullmatch, endpoint.headers)):
            raise InputError("a header's name can hold only letters, digits and dashes")
        self.headers = {
            name: _fit_for_a_header(f"the header {name}", value.get_secret_value())
            for name, value in endpoint.headers.items()
        }
        url = urlsplit(endpoint.base_url)
        self._secrets = {
            self.api_key,
            *(value.rpartition(" ")[2] for value in self.headers.values()),
            *(word for value in self.headers.values() for word in _long_words(value, "[ ;,=]")),
            # The SDK adds these headers by itself.
            *_long_words(os.environ.get("OPENAI_CUSTOM_HEADERS", ""), r"[\s:;,=]"),
            *(unquote(part or "") for part in (url.username, url.password)),
            *(value for _, value in parse_qsl(url.query)),
            *_long_words(url.path, "/"),
        }
        self.storable_extra_body = self._take_secrets_from(extra_body)
        spellings = {spelling for secret in self._secrets if secret for spelling in (secret, quote(secret, safe=""))}
        self._pattern = re.compile("|".join(map(_pattern_of, sorted(spellings, key=len, reverse=True))))
        self.shown_url = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{self.hide(url.path)}"

    def hide(self, text: str) -> str:
        """Servers and proxies quote the request in their errors."""
        return self._pattern.sub(HIDDEN, text)

    def hide_in_reply(self, body: bytes) -> bytes:
        """Only a real key: a dummy such as `none` is also a word of the model's code."""
        return body.replace(self.api_key.encode(), HIDDEN.encode()) if len(self.api_key) >= UNMISTAKABLE_CHARS else body

    def _take_secrets_from(self, value: JsonValue, field: str = "") -> JsonValue:
        if isinstance(value, dict):
            return {key: self._take_secrets_from(inner, key) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._take_secrets_from(inner, field) for inner in value]
        if isinstance(value, str) and self._is_secret(field, value):
            self._secrets.add(value)
            return HIDDEN
        return value

    def _is_secret(self, field: str, value: str) -> bool:
        if SECRET_FIELD.search(field) or (len(value) >= UNMISTAKABLE_CHARS and DOUBTFUL_FIELD.search(field)):
            return True
        return any(secret in value for secret in self._secrets if len(secret) >= UNMISTAKABLE_CHARS)


def _long_words(text: str, separator: str) -> list[str]:
    return [word for word in re.split(separator, text) if len(word) >= UNMISTAKABLE_CHARS]


def _fit_for_a_header(what: str, value: str) -> str:
    if not ((value := value.strip()).isascii() and value.isprintable()):
        raise InputError(f"{what} holds a line break or a character that is not ASCII")
    return value


def _pattern_of(secret: str) -> str:
    """A short one only as a whole word, or the key `x` would garble every message."""
    return re.escape(secret) if len(secret) >= UNMISTAKABLE_CHARS else rf"(?<!\w){re.escape(secret)}(?!\w)"
