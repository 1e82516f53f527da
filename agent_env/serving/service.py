"""All that the routes of one server share."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from agent_env.env import KernelEnv, capacity_of, settings_of, target_of
from agent_env.errors import InputError
from agent_env.records import Task
from agent_env.remote.wire import ServerInfo, room_for_code, what_shapes_a_verdict
from agent_env.runs.recorder import RunRecorder
from agent_env.serving.metrics import Metrics
from agent_env.serving.options import Bounds
from agent_env.serving.problems import quoted
from agent_env.serving.recording import Recording
from agent_env.serving.sessions import Sessions
from agent_env.serving.work import WorkQueue
from agent_env.version import VERSION


class Service:
    """Starts a worker, so that a machine which can't score says so before it takes a request."""

    def __init__(
        self,
        env: KernelEnv,
        tasks: Sequence[Task],
        bounds: Bounds,
        unlisted: Iterable[Task] = (),
        recorder: RunRecorder | None = None,
    ) -> None:
        self.env, self.bounds, self.tasks = env, bounds, tasks
        self._by_id = {task.id: task for task in (*unlisted, *tasks)}
        self.info, self.metrics = _describe(env, bounds), Metrics()
        self.queue = WorkQueue(self.info.capacity, bounds.queue, self.metrics)
        self.tools = settings_of(env).tools
        self.recording = Recording(recorder, settings_of(env).rules.pay)
        self.sessions = Sessions(bounds, self.tools, self.queue, self.metrics, self.recording)
        if recorder:
            self.metrics.unrecorded.labels("waiting").set_function(lambda: recorder.waiting)
            self.metrics.unrecorded.labels("lost").set_function(lambda: recorder.lost)

    def follow_capacity(self) -> None:
        """A cluster's changes as nodes come and go."""
        if (capacity := capacity_of(self.env)) != self.info.capacity:
            self.info = self.info.model_copy(update={"capacity": capacity})
            self.queue.resize(capacity)

    def task(self, named: str | Task) -> Task:
        """Never through `load_task`, which would read an id as a path on this machine."""
        if isinstance(named, str):
            if named not in self._by_id:
                raise HTTPException(HTTPStatus.NOT_FOUND, f"No task has the id {quoted(named)}. See /v1/tasks.")
            return self._by_id[named]
        try:
            named.model_dump_json()
        except ValueError:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, "The task is not valid Unicode.") from None
        return named


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _describe(env: KernelEnv, bounds: Bounds) -> ServerInfo:
    settings = settings_of(env)
    if (needed_mb := (room_for_code(settings.scoring.limits) >> 20) + 1) > bounds.max_request_mb:
        raise InputError(f"--max-request-mb must be at least {needed_mb}, for the largest submission to fit")
    machine = env.machine()
    terms = settings.scoring.model_copy(update={"device": target_of(env), "sandbox": machine.sandbox})
    return ServerInfo(
        version=VERSION,
        judge_rules=settings.judge_rules,
        terms=terms,
        machine=machine,
        capacity=capacity_of(env),
        max_request_bytes=bounds.max_request_mb << 20,
        fingerprint=digest(what_shapes_a_verdict(VERSION, settings.judge_rules, terms, machine)),
    )


async def _service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service_of)]
