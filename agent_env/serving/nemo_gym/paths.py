"""NeMo Gym's agent posts a call to whatever path the model gives as the tool's name, with the session's cookie."""

import re
from http import HTTPStatus

from fastapi import Request
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_env.tools.schemas import TOOLS

COOKIE = "agent_env_session"
OPEN_TO_A_SESSION = {f"/{name}" for name in (*TOOLS, "seed_session", "verify", "close_session", "aggregate_metrics")}
# It is put before every path when NeMo Gym's observability is on.
ROLLOUT_PREFIX = re.compile(r"^/ng-rollout/[^/]+(?=/)")
NO_SUCH_TOOL = f"Error: There is no such tool. The tools are {' and '.join(TOOLS)}. No submission was spent."


class SessionPaths:
    """Or a model could call a tool named `v1/score`, and have kernels scored beyond its budget."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope = {**scope, "path": ROLLOUT_PREFIX.sub("", scope["path"])}
        request = Request(scope)
        # A browser that tried `/seed_session` on the OpenAPI page has the cookie too, and it alone sends an origin.
        is_a_models = request.method == "POST" and COOKIE in request.cookies and "origin" not in request.headers
        is_astray = is_a_models and scope["path"] not in OPEN_TO_A_SESSION
        await (PlainTextResponse(NO_SUCH_TOOL, HTTPStatus.NOT_FOUND) if is_astray else self._app)(scope, receive, send)
