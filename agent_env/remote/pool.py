"""A server, as a pool of one."""

import math
import os
import sys
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, cast

import pydantic_core
from pydantic import ValidationError

from agent_env.errors import InputError
from agent_env.execution.pool import Attempt, Handle, Pool, Unavailable
from agent_env.jobs import Job, Result, VerdictJob
from agent_env.records import Failure, Machine
from agent_env.remote.agreement import changes, fetch_info
from agent_env.remote.client import HttpClient, Unanswered
from agent_env.remote.wire import ServedVerdict, ServerInfo, room_for_code
from agent_env.tensor_file import names_a_tensor_file

PATIENCE_VARIABLE, PATIENCE_S = "AGENT_ENV_PATIENCE", 600.0
# A server with earlier rules would score such a task on random values, and say nothing.
RULES_WITH_TENSOR_FILES = 2


class ServerHandle(Handle):
    """A job is never blamed for what happens to a server, whose own executor has done that already."""

    def __init__(self, url: str, agreed: ServerInfo) -> None:
        # The server bounds its own queue, by answering 429.
        super().__init__(url, room=sys.maxsize)
        self.client, self._agreed = HttpClient(url), agreed

    def run(self, attempt: Attempt[Result]) -> Result:
        job, had_progress = attempt.job, False
        body = pydantic_core.to_json(dict(job) | {"request_id": attempt.id, "fingerprint": self._agreed.fingerprint})
        try:
            while (answer := self.client.post(f"/v1/{job.kind}", body)) is None:
                had_progress = True
            if isinstance(job, VerdictJob):
                return cast(Result, ServedVerdict.model_validate_json(answer).verdict())
            return job.parse_result(answer)
        except Unanswered as error:
            if error.may_pass:
                warning = None if error.status == HTTPStatus.TOO_MANY_REQUESTS else f"The server at {self.name} {error}"
                raise Unavailable(f"The server {error}", error.retry_after_s, had_progress, warning) from None
            why = self._how_it_changed() if error.status == HTTPStatus.CONFLICT else str(error)
        except ValidationError:
            why = "answers with something other than a verdict"
        # With no URL, since a cause ends up in prompts and datasets.
        raise Failure("infra_error", f"The server {why}.")

    def _how_it_changed(self) -> str:
        try:
            return f"has changed since this client started: {changes(self._agreed, fetch_info(self.client))}"
        except Unanswered:
            return "has changed since this client started"


class ServerPool(Pool):
    def __init__(self, url: str, agreed: ServerInfo) -> None:
        super().__init__(agreed.terms, _read_patience())
        self._server, self._agreed = ServerHandle(url, agreed), agreed

    @property
    def capacity(self) -> int:
        return self._agreed.capacity

    def machine(self) -> Machine:
        return self._agreed.machine

    def ready(self) -> Sequence[Handle]:
        return [self._server]

    def screen(self, job: Job[Any]) -> None:
        """Whatever is submitted, or padded code could tip a large task over the limit."""
        room = self._agreed.max_request_bytes - room_for_code(self.options.limits)
        if len(job.task.model_dump_json().encode()) > room:
            raise Failure("task_error", f"it is larger than the {room >> 10} KB that the server takes")
        if self._agreed.judge_rules < RULES_WITH_TENSOR_FILES and names_a_tensor_file(job.task.source):
            raise Failure("infra_error", "The server's release can't read the task's tensor file.", "task")

    def close(self) -> None:
        self._stop_waiting()
        self._server.client.close()


def _read_patience() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or str(PATIENCE_S)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError(f"{PATIENCE_VARIABLE} must be a number of seconds, and is {text!r}")
    return seconds
