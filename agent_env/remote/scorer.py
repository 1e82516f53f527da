"""The scorer that asks a server."""

import logging
import secrets
from http import HTTPStatus
from typing import cast

from pydantic import ValidationError

from agent_env.jobs import Job, Result, ScoreJob
from agent_env.records import Machine, Method, Status, Task, Verdict
from agent_env.remote.agreement import changes, fetch_info
from agent_env.remote.link import Link, Unanswered
from agent_env.remote.wire import ScoreRequest, ServerInfo, ValidateRequest, room_for_code
from agent_env.sandbox.contract.tf32 import uses_tf32
from agent_env.sandbox.host.screening import screen
from agent_env.tools.feedback import with_feedback

log = logging.getLogger("agent_env")


class RemoteScorer:
    """Whatever goes wrong with the server is an `infra_error`: a trainer might swallow an exception, and pay 0."""

    def __init__(self, url: str, agreed: ServerInfo) -> None:
        self._link, self._agreed = Link(url), agreed
        self._last_failure = ""

    @property
    def capacity(self) -> int:
        return self._agreed.capacity

    def machine(self) -> Machine:
        return self._agreed.machine

    def run(self, job: Job[Result]) -> Result:
        verdict = self.score(job.task, job.kernel_code) if isinstance(job, ScoreJob) else self.validate(job.task)
        return cast(Result, verdict)

    def score(self, task: Task, code: str) -> Verdict:
        terms = self._agreed.terms
        method = Method(device=terms.device, tf32=terms.tf32)
        # Sent, code that is too large or not Unicode would fail on the way, and so escape its 0.
        screened = self._refuse_task(task) or screen(task, code, method, terms.limits)
        if isinstance(screened, Verdict):
            return screened
        return self._ask("/v1/score", task, ScoreRequest(task=task, kernel_code=code, **self._envelope()))

    def validate(self, task: Task) -> Verdict:
        request = ValidateRequest(task=task, **self._envelope())
        return self._refuse_task(task) or self._ask("/v1/validate", task, request)

    def close(self) -> None:
        self._link.close()

    def _envelope(self) -> dict[str, str]:
        return {"request_id": secrets.token_hex(16), "fingerprint": self._agreed.fingerprint}

    def _refuse_task(self, task: Task) -> Verdict | None:
        """Whatever is submitted, or padded code could tip a large task over the limit."""
        room = self._agreed.max_request_bytes - room_for_code(self._agreed.terms.limits)
        if len(task.model_dump_json().encode()) > room:
            return self._verdict(task, "task_error", f"it is larger than the {room >> 10} KB that the server takes")
        return None

    def _ask(self, path: str, task: Task, request: ValidateRequest) -> Verdict:
        try:
            return Verdict.model_validate_json(self._link.post(path, request.model_dump_json().encode()))
        except Unanswered as failure:
            why = self._how_it_changed() if failure.status == HTTPStatus.CONFLICT else str(failure)
        except ValidationError:
            why = "answers with something other than a verdict"
        if why != self._last_failure:
            self._last_failure = why
            log.warning("Not measured: the server at %s %s.", self._link.url, why)
        # With no URL, since a cause ends up in prompts and datasets.
        return self._verdict(task, "infra_error", f"The server {why}.")

    def _how_it_changed(self) -> str:
        try:
            return f"has changed since this client started: {changes(self._agreed, fetch_info(self._link))}"
        except Unanswered:
            return "has changed since this client started"

    def _verdict(self, task: Task, status: Status, cause: str) -> Verdict:
        device, tf32 = self._agreed.terms.device, uses_tf32(task.source, self._agreed.terms.tf32)
        return with_feedback(
            Verdict(status=status, cause=cause, task_id=task.id, task_sha256=task.sha256, device=device, tf32=tf32)
        )
