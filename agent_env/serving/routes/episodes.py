"""Episodes that the server keeps, for clients in any language."""

import secrets
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import ConfigDict, Field

from agent_env.records import Record, Task
from agent_env.remote.wire import ServedVerdict
from agent_env.serving.problems import OF_A_BODY, documented
from agent_env.serving.recording import TrainingLabels
from agent_env.serving.service import TheService
from agent_env.serving.sessions import Session

router = APIRouter(prefix="/v1/episodes", tags=["episodes"])


class NewEpisode(TrainingLabels):
    model_config = ConfigDict(extra="forbid")

    task: str | Task = Field(description="the id of one of the server's tasks, or a task of your own")


class ToolCall(Record):
    model_config = ConfigDict(extra="forbid")

    name: str
    arguments: dict[str, Any] | str | None = Field(default=None, description="an object, or the model's JSON text")


class EpisodeProgress(Record):
    done: bool
    submissions_left: int
    calls_left: dict[str, int] = Field(description="of each tool that the server adds to the default two")
    reward: float | None = Field(description="if it ends now. Null if a submission went unmeasured: never pay it 0.")


class EpisodeState(EpisodeProgress):
    id: str
    task_id: str
    messages: list[dict[str, str]] = Field(description="the prompt, in Chat Completions form")
    tools: list[dict[str, Any]]
    verdicts: list[ServedVerdict]


class CallResult(EpisodeProgress):
    observation: str = Field(description="all that the model may be shown")
    verdict: ServedVerdict | None


@router.post("", status_code=HTTPStatus.CREATED, responses=documented(*OF_A_BODY, 404, 429, 503))
async def start_episode(service: TheService, request: NewEpisode) -> EpisodeState:
    """Start an episode, with the budget that the server was given."""
    episode_id, episode = secrets.token_hex(16), service.env.reset(service.task(request.task))
    return _state(episode_id, service.sessions.open(episode_id, episode, request.origin()))


@router.get("/{episode_id}", responses=documented(404, 422))
async def show_episode(service: TheService, episode_id: str) -> EpisodeState:
    """Where an episode stands. After a dropped connection, this says whether a submission was spent."""
    return _state(episode_id, _found(service.sessions.get(episode_id)))


@router.post("/{episode_id}/calls", responses=documented(*OF_A_BODY, 404, 429, 503))
async def call_tool(service: TheService, episode_id: str, call: ToolCall) -> CallResult:
    """Run a tool. A model's bad call gets an observation that says what to do. A 429 spends nothing."""
    session = _found(service.sessions.get(episode_id))
    if session.needs_worker(call.name):
        service.queue.require_room()
    step = await session.call(call.name, call.arguments)
    verdict = ServedVerdict.of(step.verdict) if step.verdict else None
    return CallResult(observation=step.observation, verdict=verdict, **dict(_progress(session)))


@router.delete("/{episode_id}", responses=documented(404, 422))
async def end_episode(service: TheService, episode_id: str) -> EpisodeState:
    """End an episode once its calls are answered, and get its reward."""
    return _state(episode_id, _found(await service.sessions.end(episode_id)))


def _found(session: Session | None) -> Session:
    if not session:
        raise HTTPException(HTTPStatus.NOT_FOUND, "No episode has that id. It may have ended or expired.")
    return session


def _progress(session: Session) -> EpisodeProgress:
    episode = session.episode
    return EpisodeProgress(
        done=episode.done or session.ended,
        submissions_left=episode.submissions_left,
        calls_left=episode.calls_left,
        reward=session.reward,
    )


def _state(episode_id: str, session: Session) -> EpisodeState:
    episode = session.episode
    return EpisodeState(
        id=episode_id,
        task_id=episode.task.id,
        messages=episode.messages,
        tools=episode.tools,
        verdicts=[ServedVerdict.of(submission.verdict) for submission in episode.submissions],
        **dict(_progress(session)),
    )
