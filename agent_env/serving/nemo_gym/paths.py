"""NeMo Gym's agent posts a call to whatever path the model gives as the tool's name, with the session's cookie."""

import re
from http import HTTPStatus

from fastapi import Request
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_env.tools.registry import ToolRegistry

COOKIE = "agent_env_session"
PROTOCOL_PATHS = {"/seed_session", "/verify", "/close_session", "/aggregate_metrics"}
# It is put before every path when NeMo Gym's observability is on.
ROLLOUT_PREFIX = re.compile(r"^/ng-rollout/[^/]+(?=/)")


class SessionPaths:
    """Or a model could call a tool named `v1/score`, and have kernels scored beyond its budget."""

    def __init__(self, app: ASGIApp, tools: ToolRegistry) -> None:
        self._app, self._allowed = app, PROTOCOL_PATHS | {f"/{tool.name}" for tool in tools}
        self._refusal = (
            f"Error: There is no such tool. The tools are {tools.names_in_words()}. No submission was spent."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope = {**scope, "path": ROLLOUT_PREFIX.sub("", scope["path"])}
        request = Request(scope)
        # A browser that tried `/seed_session` on the OpenAPI page has the cookie too, and it alone sends an origin.
        from_model = request.method == "POST" and COOKIE in request.cookies and "origin" not in request.headers
        refused = from_model and scope["path"] not in self._allowed
        await (PlainTextResponse(self._refusal, HTTPStatus.NOT_FOUND) if refused else self._app)(scope, receive, send)
