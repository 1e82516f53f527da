"""For whoever runs the server."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from agent_env.records import Record
from agent_env.serving.problems import documented
from agent_env.serving.service import TheService

router = APIRouter(tags=["operations"])


class Health(Record):
    status: Literal["ok"]


@router.get("/health", responses=documented(503), openapi_extra={"security": [{}]})
async def health(service: TheService) -> Health:
    """200 while the server takes work, and 503 once it drains. Needs no token."""
    service.queue.require_open()
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: TheService) -> Response:
    """For Prometheus."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
