"""A server's URL and token. Neither check quotes what it was given, which may hold a secret."""

import os
import re
from urllib.parse import urlsplit

from agent_env.errors import InputError

TOKEN_VARIABLE = "AGENT_ENV_TOKEN"


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError(f"{TOKEN_VARIABLE} holds a space, a line break or a character that is not ASCII")
    return token or None


def checked_url(url: object) -> str:
    """Without a closing slash."""
    try:
        parts = urlsplit(url) if isinstance(url, str) and re.fullmatch(r"[!-~]+", url) else None
        is_http = parts and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_http = False
    if not is_http or not parts:
        raise InputError("the server must be a URL such as http://127.0.0.1:8750")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"the server's URL can't hold a user or a query. A token goes in {TOKEN_VARIABLE}.")
    return parts.geturl().rstrip("/")
