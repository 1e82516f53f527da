"""HTTP to one server, and the patience to wait for it."""

import logging
import math
import os
import random
import threading
import time
from http import HTTPStatus

import urllib3
from pydantic import ValidationError

from agent_env.errors import InputError, SetupError
from agent_env.quoting import printable
from agent_env.remote.access import TOKEN_VARIABLE, read_token
from agent_env.remote.wire import Problem

log = logging.getLogger("agent_env")

PATIENCE_VARIABLE, PATIENCE_S = "AGENT_ENV_PATIENCE", 600.0
TIMEOUT = urllib3.Timeout(connect=10, read=60)
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 5.0
# A server that takes the work and fails at it, over and over, would otherwise be asked for ever.
FRESH_STARTS = 3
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


class Link:
    def __init__(self, url: str) -> None:
        self.url, self._token, self._patience_s = url, read_token(), _read_patience()
        bearer = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        # With no retries it follows no redirect either, so the token goes to this host alone.
        self._pool = urllib3.PoolManager(
            headers={"Content-Type": "application/json", **bearer},
            maxsize=KEPT_CONNECTIONS,
            retries=False,
            timeout=TIMEOUT,
        )
        self._closed, self._told = threading.Event(), False

    def get(self, path: str) -> bytes:
        """One try."""
        return self._send("GET", path, None).data

    def post(self, path: str, body: bytes) -> bytes:
        """Repeats the request until it has a result. Time in which the server works on it spends no patience."""
        deadline, pause_s, fresh_starts = math.inf, FIRST_PAUSE_S, FRESH_STARTS
        while True:
            try:
                if (response := self._send("POST", path, body)).status == HTTPStatus.OK:
                    return response.data
                if deadline < math.inf and fresh_starts:
                    deadline, pause_s, fresh_starts = math.inf, FIRST_PAUSE_S, fresh_starts - 1
            except Unanswered as failure:
                deadline = min(deadline, time.monotonic() + self._patience_s)
                self._pause_after(failure, pause_s, deadline)
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def close(self) -> None:
        self._closed.set()
        self._pool.clear()

    def _pause_after(self, failure: Unanswered, pause_s: float, deadline: float) -> None:
        """Raises if there is to be no other try."""
        if not failure.may_pass:
            raise failure
        if (left_s := deadline - time.monotonic()) <= 0:
            raise Unanswered(f"{failure} (tried for {self._patience_s:g} s)", failure.status) from None
        self._tell_once(failure)
        # Spread out, or all who were turned away together would come back together.
        self._closed.wait(min(left_s, (failure.retry_after_s or pause_s) * random.uniform(1, 1.5)))

    def _send(self, method: str, path: str, body: bytes | None) -> urllib3.BaseHTTPResponse:
        if self._closed.is_set():
            raise SetupError("the scorer was closed")
        try:
            response = self._pool.request(method, self.url + path, body=body)
        except urllib3.exceptions.HTTPError as error:
            raise Unanswered(f"can't be reached: {self._shown(_innermost(error))}") from None
        if response.status not in (HTTPStatus.OK, HTTPStatus.ACCEPTED):
            wait = response.headers.get("Retry-After", "")
            raise Unanswered(self._describe(response), response.status, float(wait) if wait.isdecimal() else 0.0)
        self._told = False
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

    def _tell_once(self, failure: Unanswered) -> None:
        if failure.status != HTTPStatus.TOO_MANY_REQUESTS and not self._told:
            self._told = True
            log.warning("The server at %s %s. Trying again for up to %g s.", self.url, failure, self._patience_s)


def _innermost(error: BaseException) -> str:
    """urllib3's own text is mostly the addresses of its objects."""
    while inner := error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None):
        error = inner
    return getattr(error, "strerror", None) or str(error)


def _read_patience() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or str(PATIENCE_S)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError(f"{PATIENCE_VARIABLE} must be a number of seconds, and is {text!r}")
    return seconds
