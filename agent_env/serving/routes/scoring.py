"""The machine, its tasks, and verdicts with no episode."""

import secrets
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, HTTPException, Response

from agent_env.jobs import Receipt
from agent_env.records import Difficulty, Record, Split, Task, Verdict
from agent_env.remote.wire import ScoreRequest, ServedVerdict, ServerInfo, ValidateRequest
from agent_env.serving.problems import OF_A_BODY, documented
from agent_env.serving.recording import TrainingLabels
from agent_env.serving.service import Service, TheService, digest
from agent_env.serving.work import Keep

router = APIRouter(prefix="/v1", tags=["scoring"])
OF_A_VERDICT: dict[int | str, dict[str, Any]] = {
    202: {"description": "Not measured yet. Send the same request again, at once."},
    **documented(*OF_A_BODY, 404, 409, 429, 503),
}


class LabelledScoreRequest(TrainingLabels, ScoreRequest):
    pass


class ListedTask(Record):
    id: str
    domain: str
    split: Split | None
    difficulty: Difficulty | None
    labels: tuple[str, ...]
    sha256: str


@router.get("/info")
async def info(service: TheService) -> ServerInfo:
    """The GPU's specs, the compilers, and the terms on which this server scores."""
    return service.info


@router.get("/tasks")
def list_tasks(service: TheService) -> list[ListedTask]:
    """The tasks that the server was started with. A request can name them by id, at their other sizes too."""
    return [ListedTask.model_validate(task, from_attributes=True) for task in service.tasks]


@router.get("/tasks/{task_id:path}", responses=documented(404, 422))
async def show_task(service: TheService, task_id: str) -> Task:
    """A task with its source."""
    return service.task(task_id)


@router.post("/score", response_model=ServedVerdict, responses=OF_A_VERDICT)
async def score(service: TheService, request: LabelledScoreRequest) -> Verdict | Response:
    """Build, check and time a submission. Its failure is a verdict like any other, with the status 200."""
    task, code = service.task(request.task), request.kernel_code
    key = key_of("score", request)
    # A request that is repeated after a restart then replaces its own record.
    origin = request.origin(key=key or secrets.token_hex())
    keep = partial(service.recording.keep_verdict, task, code, origin)
    return await _answer(service, request, key, partial(service.env.score, task, code), keep)


@router.post("/validate", response_model=ServedVerdict, responses=OF_A_VERDICT)
async def validate(service: TheService, request: ValidateRequest) -> Verdict | Response:
    """`correct` if the task is fit to be scored, else `task_error` with the reason."""
    measure = partial(service.env.validate, service.task(request.task))
    return await _answer(service, request, key_of("validate", request), measure)


@router.post("/baseline", response_model=ServedVerdict, responses=OF_A_VERDICT)
async def baseline(service: TheService, request: ValidateRequest) -> Verdict | Response:
    """As `/v1/validate`, once every form of the reference is timed."""
    measure = partial(service.env.time_baseline, service.task(request.task))
    return await _answer(service, request, key_of("baseline", request), measure)


@router.post("/prepare", responses=documented(*OF_A_BODY, 404, 409, 503))
async def prepare(service: TheService, request: ValidateRequest) -> Receipt:
    """Start on a task's baseline in the background. It is answered at once, and takes no place in the queue."""
    require_fingerprint(service, request)
    service.queue.require_open()
    service.env.prepare(service.task(request.task))
    return Receipt()


def require_fingerprint(service: Service, request: ValidateRequest) -> None:
    if request.fingerprint not in (None, service.info.fingerprint):
        raise HTTPException(HTTPStatus.CONFLICT, "The server's fingerprint is another. See /v1/info.")


def key_of(kind: str, request: ValidateRequest) -> str | None:
    """Of the kind of work and the whole request, so that requests that only share an id never share a result."""
    return None if request.request_id is None else digest([kind, request.model_dump()])


async def _answer(
    service: Service,
    request: ValidateRequest,
    key: str | None,
    measure: Callable[[], Verdict],
    keep: Keep | None = None,
) -> Verdict | Response:
    require_fingerprint(service, request)
    verdict = await service.queue.verdict(measure, key, keep)
    return ServedVerdict.of(verdict) if verdict else Response(status_code=HTTPStatus.ACCEPTED)
