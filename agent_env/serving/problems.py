"""Every refusal: its status, its words, and its entry in the OpenAPI document."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from agent_env.errors import AgentEnvError
from agent_env.quoting import printable
from agent_env.remote.wire import Problem

RETRY_AFTER_S, SHOWN_CHARS, SHOWN_FAULTS = 1, 100, 3
MEANINGS = {
    400: "The body can't be read.",
    401: "The token is missing or wrong.",
    403: "A server with no token takes no request from another site or under another name.",
    404: "No task or episode has that id.",
    409: "The request was made for other terms, or for another session.",
    413: "The body is too large.",
    422: "A field is missing or wrong.",
    424: "The episode went unmeasured.",
    429: "The server is full. Try again after `Retry-After` seconds.",
    503: "The server is stopping, or its scorer is broken. Try again after `Retry-After` seconds.",
}
OF_A_BODY = (400, 413, 422)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Not by `model`, which would be listed under the media type of the route's success."""
    return {status: {"content": _content_of(status), "description": MEANINGS[status]} for status in statuses}


def _content_of(status: int) -> dict[str, Any]:
    """Starlette itself refuses a length that is declared too large, in plain text."""
    plain = {"text/plain": {"schema": {"type": "string"}}} if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE else {}
    return {"application/json": {"schema": Problem.model_json_schema()}, **plain}


def come_back_later(status: HTTPStatus, why: str) -> HTTPException:
    return HTTPException(status, why, {"Retry-After": str(RETRY_AFTER_S)})


def quoted(text: str) -> str:
    """A client's own text, fit to be sent back."""
    return ascii(text[:SHOWN_CHARS])


def response_for(problem: HTTPException) -> JSONResponse:
    return JSONResponse({"detail": problem.detail}, problem.status_code, problem.headers)


def answer_errors(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's own answer quotes the input, which may be megabytes, or not Unicode."""
        faults = [f"{'.'.join(map(str, each['loc']))[:SHOWN_CHARS]}: {each['msg']}" for each in error.errors()]
        hint = ". Send JSON, with Content-Type: application/json." * isinstance(error.body, bytes)
        detail = printable("; ".join(faults[:SHOWN_FAULTS]) + hint)
        return response_for(HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, detail))

    @app.exception_handler(RecursionError)
    async def too_deep(*_: object) -> JSONResponse:
        return response_for(HTTPException(HTTPStatus.BAD_REQUEST, "The body is nested too deeply."))

    @app.exception_handler(ClientDisconnect)
    async def cut_short(*_: object) -> JSONResponse:
        return response_for(HTTPException(HTTPStatus.BAD_REQUEST, "The body was cut short."))

    @app.exception_handler(AgentEnvError)
    async def broken(_: Request, error: AgentEnvError) -> JSONResponse:
        return response_for(come_back_later(HTTPStatus.SERVICE_UNAVAILABLE, printable(str(error))))
