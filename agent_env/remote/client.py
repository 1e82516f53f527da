"""Requests to one server."""

from http import HTTPStatus

import urllib3
from pydantic import ValidationError

from agent_env.errors import SetupError
from agent_env.quoting import printable
from agent_env.remote.access import TOKEN_VARIABLE, read_token
from agent_env.remote.wire import Problem

TIMEOUT = urllib3.Timeout(connect=10, read=60)
KEPT_CONNECTIONS, SHOWN_CHARS = 1024, 200
PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Unanswered(Exception):
    """The message continues "the server at URL"."""

    def __init__(self, why: str, status: int | None = None, retry_after_s: float = 0.0) -> None:
        super().__init__(why)
        self.status, self.retry_after_s = status, retry_after_s

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status in PASSING or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR


class HttpClient:
    def __init__(self, url: str) -> None:
        self.url, self._token = url, read_token()
        bearer = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        # With no retries it follows no redirect either, so the token goes to this host alone.
        self._pool = urllib3.PoolManager(
            headers={"Content-Type": "application/json", **bearer},
            maxsize=KEPT_CONNECTIONS,
            retries=False,
            timeout=TIMEOUT,
        )
        self._closed = False

    def get(self, path: str) -> bytes:
        return self._send("GET", path, None).data

    def post(self, path: str, body: bytes) -> bytes | None:
        """None while the server is still at work on it."""
        response = self._send("POST", path, body)
        return response.data if response.status == HTTPStatus.OK else None

    def close(self) -> None:
        self._closed = True
        self._pool.clear()

    def _send(self, method: str, path: str, body: bytes | None) -> urllib3.BaseHTTPResponse:
        if self._closed:
            raise SetupError("the scorer was closed")
        try:
            response = self._pool.request(method, self.url + path, body=body)
        except urllib3.exceptions.HTTPError as error:
            raise Unanswered(f"can't be reached: {self._shown(_innermost(error))}") from None
        if response.status not in (HTTPStatus.OK, HTTPStatus.ACCEPTED):
            wait = response.headers.get("Retry-After", "")
            raise Unanswered(self._describe(response), response.status, float(wait) if wait.isdecimal() else 0.0)
        return response

    def _describe(self, response: urllib3.BaseHTTPResponse) -> str:
        if response.status == HTTPStatus.UNAUTHORIZED:
            return f"refuses the token in {TOKEN_VARIABLE}" if self._token else f"needs a token: set {TOKEN_VARIABLE}"
        try:
            return f"answers {response.status}: {self._shown(Problem.model_validate_json(response.data).detail)}"
        except ValidationError:
            return f"answers {response.status}"

    def _shown(self, text: str) -> str:
        """A proxy may quote the request."""
        return printable((text.replace(self._token, "[hidden]") if self._token else text)[:SHOWN_CHARS]).rstrip(".")


def _innermost(error: BaseException) -> str:
    """urllib3's own text is mostly the addresses of its objects."""
    while inner := error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None):
        error = inner
    return getattr(error, "strerror", None) or str(error)
