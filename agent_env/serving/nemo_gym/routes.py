"""The protocol's routes. They are at the root, since NeMo Gym knows a server by its host and port alone."""

import json
import secrets
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import APIRouter, Cookie, Depends, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse

from agent_env.env import unprepared_episode
from agent_env.episode import Episode
from agent_env.runs.played import Origin
from agent_env.serving.nemo_gym.aggregate import Aggregate, Rollouts, aggregate
from agent_env.serving.nemo_gym.paths import COOKIE
from agent_env.serving.nemo_gym.records import (
    DatasetRow,
    NamedSession,
    RolloutBody,
    RowFields,
    RowsRequest,
    Seed,
    Seeded,
    Verified,
    Verify,
)
from agent_env.serving.nemo_gym.results import SessionResults
from agent_env.serving.problems import OF_A_BODY, documented
from agent_env.serving.service import Service, TheService, digest
from agent_env.tools.arguments import parameters_schema
from agent_env.tools.registry import ToolRegistry
from agent_env.tools.tool import Tool

router = APIRouter(tags=["NeMo Gym"], responses=documented(*OF_A_BODY))
TOOL_ROUTE = "The tool. The whole body of the answer is for the model."
WAITS = " It waits even if the queue is full: a 429 would only be shown to the model, which would then earn 0."


class JsonLines(Response):
    media_type = "application/jsonl"


async def _results_of(request: Request) -> SessionResults:
    results: SessionResults = request.app.state.results
    return results


TheResults = Annotated[SessionResults, Depends(_results_of)]
SessionCookie = Annotated[str | None, Cookie(alias=COOKIE, description="set by `/seed_session`")]


@router.post("/v1/nemo_gym/rows", response_class=JsonLines, responses=documented(404))
def rows(service: TheService, request: RowsRequest) -> Response:
    """A dataset: a line for each task, with the prompt and the tools that this server's episodes have."""
    made = (
        DatasetRow.of(named, unprepared_episode(service.env, service.task(named)), request.unmeasured)
        for named in request.tasks
    )
    return JsonLines("".join(f"{json.dumps(row.model_dump())}\n" for row in made))


@router.post("/seed_session", response_model_exclude_none=True, responses=documented(404, 409, 429, 503))
async def seed_session(
    service: TheService, results: TheResults, seed: Seed, response: Response, cookie: SessionCookie = None
) -> Seeded:
    """Start an episode on the row's `kernel_task`, and set the session's cookie."""
    name = seed.resources_session_id
    key = digest(name or secrets.token_hex(16))
    # Or a model could call a tool of this name, for a new budget or an easier task.
    if cookie not in (None, key):
        raise HTTPException(HTTPStatus.CONFLICT, "A request with one session's cookie can't seed another.")
    if key in results:
        raise HTTPException(HTTPStatus.CONFLICT, "That session is over.")
    episode = _episode_for(service, seed if seed.kernel_task is not None else seed.task_data or seed)
    if (service.sessions.get(key) or service.sessions.open(key, episode, Origin())).episode.task != episode.task:
        raise HTTPException(HTTPStatus.CONFLICT, "That session has another task.")
    response.set_cookie(COOKIE, key, httponly=True, samesite="strict")
    return Seeded(resources_session_id=name)


@router.post("/verify", response_model=Verified, responses=documented(424))
async def verify(results: TheResults, body: Verify, request: Request, cookie: SessionCookie = None) -> Response:
    """End the episode and pay it. The reward rests on what the server scored, and never on the transcript.

    An unmeasured episode gets 424, or `mask_sample` if its row asks for that and its client heeds it.
    """
    result = await results.finish(cookie or "")
    if result.mask_sample and (body.unmeasured == "error" or _may_be_verifiers(body, request)):
        raise HTTPException(HTTPStatus.FAILED_DEPENDENCY, f"Unmeasured, {result.failure_kind}: {result.failure_reason}")
    echo = {name: getattr(body, name) for name in RolloutBody.model_fields}
    # Not through pydantic, which refuses to write half of a surrogate pair. A model's text may hold one.
    return Response(json.dumps(echo | dict(result)), media_type="application/json")


@router.post("/close_session")
async def close_session(results: TheResults, session: NamedSession) -> NamedSession:
    """Free a session that an environment server named. One that is unknown or closed is no error."""
    await results.close(digest(session.resources_session_id))
    return session


@router.post("/aggregate_metrics")
def aggregate_metrics(rollouts: Rollouts) -> Aggregate:
    """The reward, the share correct and the submissions spent: over all measured rollouts, and for each task."""
    return aggregate(rollouts.verify_responses)


@router.get("/reverify_mode")
async def reverify_mode() -> Literal["unsupported"]:
    """A reward needs its session. `agent-env rescore` scores stored rollouts."""
    return "unsupported"


def _may_be_verifiers(body: Verify, request: Request) -> bool:
    """It takes the reward and ignores the mask. Unless a row names a model it names itself. NeMo Gym uses aiohttp."""
    return body.response.get("model") == "verifiers" or request.headers.get("user-agent", "").startswith("python-httpx")


def _episode_for(service: Service, row: RowFields) -> Episode:
    if row.kernel_task is None:
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, "The row has no kernel_task. See /v1/nemo_gym/rows.")
    episode = service.env.reset(service.task(row.kernel_task))
    if row.prompt_sha256 not in (None, digest(episode.messages)):
        why = "The row's prompt states another task, target, budget or limit than this server's. Make the rows again."
        raise HTTPException(HTTPStatus.CONFLICT, why)
    return episode


def tool_router(tools: ToolRegistry) -> APIRouter:
    """A route for each tool, at its name."""
    routes = APIRouter(tags=router.tags, responses=router.responses)
    for tool in tools:
        _add_route(routes, tool)
    return routes


def _add_route(routes: APIRouter, tool: type[Tool]) -> None:
    # Described by hand, since whatever a model wrote is answered as a tool would, and never refused as a request.
    body = {"requestBody": {"content": {"application/json": {"schema": parameters_schema(tool.arguments)}}}}

    @routes.post(
        f"/{tool.name}",
        name=tool.name,
        description=TOOL_ROUTE + WAITS * tool.has_job(),
        response_class=PlainTextResponse,
        responses=documented(404, 503) if tool.has_job() else documented(404),
        openapi_extra=body if tool.arguments.model_fields else None,
    )
    async def call_tool(service: TheService, request: Request, cookie: SessionCookie = None) -> str:
        arguments = (await request.body()).decode(errors="surrogateescape")
        if not (session := service.sessions.get(cookie or "")):
            raise HTTPException(HTTPStatus.NOT_FOUND, "The episode is over, or was never seeded.")
        return (await session.call(tool.name, arguments)).observation
