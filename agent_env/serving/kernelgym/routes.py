"""The protocol's routes. A client posts a kernel, asks for its status, and then fetches its result."""

import asyncio
from functools import partial
from http import HTTPStatus
from typing import Annotated

from cachetools import LRUCache
from fastapi import APIRouter, Depends, HTTPException, Request

from agent_env.records import Verdict
from agent_env.serving.kernelgym import PREFIX
from agent_env.serving.kernelgym.records import GymHealth, GymProgress, GymRequest, GymResult
from agent_env.serving.problems import OF_A_BODY, come_back_later, documented
from agent_env.serving.service import TheService, digest

router = APIRouter(prefix=PREFIX, tags=["KernelGYM"])
# A client fetches its result at once.
REMEMBERED = 20_000
Results = LRUCache[str, GymResult]


async def _results_of(request: Request) -> Results:
    results: Results = request.app.state.gym_results
    return results


TheResults = Annotated[Results, Depends(_results_of)]


@router.post("/evaluate", responses=documented(*OF_A_BODY, 429, 503))
async def kernelgym_evaluate(service: TheService, results: TheResults, request: GymRequest) -> GymResult:
    """Score a kernel. The same request again joins the same work."""
    task, code, name = service.task(request.task()), request.code(), request.task_id
    key = digest([PREFIX, request.model_dump()])
    keep = partial(service.recording.keep_verdict, task, code, request.origin(key=key))
    job = service.queue.join(partial(service.env.score, task, code), key, keep)
    results[name] = GymResult(task_id=name, status="processing")
    try:
        verdict: Verdict = await asyncio.shield(job)
    except Exception as error:
        results[name] = GymResult(task_id=name, status="failed", error_message=f"The scorer failed: {error!a}")
        raise
    results[name] = result = GymResult.of(name, verdict)
    # The protocol has no null, and its clients pay a failure as they pay a wrong kernel. But they do try again.
    if verdict.status == "infra_error":
        service.queue.forget(key, job)
        raise come_back_later(HTTPStatus.SERVICE_UNAVAILABLE, verdict.feedback)
    return result


@router.get("/status/{task_id:path}", responses=documented(404, 422))
async def kernelgym_status(results: TheResults, task_id: str) -> GymProgress:
    """Where a request stands."""
    return GymProgress.model_validate(_found(results, task_id), from_attributes=True)


@router.get("/results/{task_id:path}", responses=documented(404, 422))
async def kernelgym_results(results: TheResults, task_id: str) -> GymResult:
    """What `/evaluate` answered."""
    return _found(results, task_id)


@router.get("/health", responses=documented(503), openapi_extra={"security": [{}]})
async def kernelgym_health(service: TheService) -> GymHealth:
    """As `/health`."""
    service.queue.require_open()
    return GymHealth(status="healthy")


def _found(results: Results, task_id: str) -> GymResult:
    if not (result := results.get(task_id)):
        raise HTTPException(HTTPStatus.NOT_FOUND, "No request has that task_id. The server may have restarted.")
    return result
