"""Puts the routes and their guards together."""

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp

from agent_env.serving.fairness import NoteClient
from agent_env.serving.guard import Guard
from agent_env.serving.kernelgym import routes as kernelgym
from agent_env.serving.metrics import CountResponses
from agent_env.serving.nemo_gym import routes as nemo_gym
from agent_env.serving.nemo_gym.paths import SessionPaths
from agent_env.serving.nemo_gym.results import SessionResults
from agent_env.serving.problems import answer_errors, documented
from agent_env.serving.routes import episodes, operations, scoring, tool_jobs
from agent_env.serving.service import Service
from agent_env.version import VERSION


def make_app(service: Service, token: str | None) -> ASGIApp:
    app = FastAPI(
        title="kernel-agent-env",
        summary="Scores GPU kernels that language models write.",
        version=VERSION,
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses=documented(401 if token else 403),
        # Only for the OpenAPI page to offer a field for the token. The guard does the checking.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )
    # FastAPI's own option for this is newer than vLLM allows, and older versions ignore it without a word.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=service.info.max_request_bytes)
    app.state.service, app.state.results = service, SessionResults(service.sessions)
    app.state.gym_results = kernelgym.Results(kernelgym.REMEMBERED)
    for routes in (scoring, tool_jobs, episodes, nemo_gym, kernelgym, operations):
        app.include_router(routes.router)
    app.include_router(nemo_gym.tool_router(service.tools))
    answer_errors(app)
    return CountResponses(Guard(NoteClient(SessionPaths(app, service.tools)), token), service.metrics)
