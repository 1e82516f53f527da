"""Who may talk to the server. It is decided before any of a body is read."""

import base64
import ipaddress
import secrets
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_env.remote.access import TOKEN_VARIABLE
from agent_env.serving.kernelgym import PREFIX as KERNELGYM
from agent_env.serving.problems import response_for

WITHOUT_A_TOKEN = ("/health", "/docs", "/openapi.json", f"{KERNELGYM}/health")


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        refusal = _check_token(headers, scope["path"], self._token) if self._token else _check_site(headers)
        await (response_for(refusal) if refusal else self._app)(scope, receive, send)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_token(headers: Headers, path: str, token: str) -> HTTPException | None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    # KernelGYM's clients take only a URL, and send a password that is in it.
    takes_a_password = path.startswith(f"{KERNELGYM}/")
    offered = {"bearer": given.strip().encode(), "basic": _password_in(given) if takes_a_password else b""}
    if secrets.compare_digest(offered.get(scheme.lower(), b""), token.encode()) or path in WITHOUT_A_TOKEN:
        return None
    why = (
        "Send the server's token, as Authorization: Bearer TOKEN"
        + ", or as the URL's password" * takes_a_password
        + "."
    )
    return HTTPException(HTTPStatus.UNAUTHORIZED, why, {"WWW-Authenticate": "Bearer"})


def _password_in(credentials: str) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


def _check_site(headers: Headers) -> HTTPException | None:
    """Any page in the user's browser can send to loopback, or point a name of its own there and read the answers."""
    host = headers.get("host", "")
    if is_loopback(_name_in(host)) and headers.get("origin") in (None, f"http://{host}"):
        return None
    why = f"With no {TOKEN_VARIABLE}, the server answers only as localhost or a loopback address, and to no other site."
    return HTTPException(HTTPStatus.FORBIDDEN, why)


def _name_in(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
