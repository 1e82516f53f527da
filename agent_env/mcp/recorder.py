"""Keeps an episode in a run folder while it is played. An agent may be killed at any moment, and says no goodbye."""

import itertools
import json
from typing import Any

from agent_env.episode import Episode, Step, is_measured
from agent_env.errors import AgentEnvError, InputError
from agent_env.records import Pay, Task
from agent_env.runs.folder import RunWriter
from agent_env.runs.played import STOP_FOR_STATUS, submitted_code
from agent_env.runs.records import StoredEpisode, StoredSubmission, Turn


class EpisodeRecorder:
    """For one call at a time. Stores nothing until the first, since clients also start a server just to list tools."""

    def __init__(self, episode: Episode, run: RunWriter, model: str | None, pay: Pay) -> None:
        self.episode, self._run, self._model, self._pay = episode, run, model, pay
        self._id = _next_id(run, episode.task)
        self._messages: list[dict[str, Any]] = [*episode.messages]
        self._turns: list[Turn] = []
        self._submissions: list[StoredSubmission] = []
        self._failure: tuple[str, str] | None = None

    def call(self, name: str, arguments: dict[str, Any]) -> Step:
        call_id = self._add_call(name, arguments)
        code = None if self.episode.done else submitted_code(name, arguments)
        if code is not None:
            # Stored before it is scored, so that `rescore` can measure it if this process doesn't live to.
            self._submissions.append(
                StoredSubmission(kernel_code=code, message=self._turns[-1].message, call_id=call_id)
            )
        self._save()
        try:
            step = self.episode.call(name, arguments)
        except AgentEnvError as error:
            self._failure = "scorer_error", str(error)
            self._answer(call_id, f"Error: {error}")
            raise
        self._turns[-1] = self._turns[-1].with_cost(step.cost)
        if step.verdict:
            self._submissions[-1] = self._submissions[-1].model_copy(update={"verdict": step.verdict})
            if reason := STOP_FOR_STATUS.get(step.status):
                self._failure = reason, step.verdict.cause
        self._answer(call_id, step.observation)
        return step

    def _add_call(self, name: str, arguments: dict[str, Any]) -> str:
        """The protocol shows an agent's calls and none of its words, so each call stands as a whole reply."""
        call_id = f"call{len(self._turns):05}"
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        self._turns.append(Turn(message=len(self._messages)))
        self._messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        return call_id

    def _answer(self, call_id: str, text: str) -> None:
        self._messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        self._save()

    def _save(self) -> None:
        task, (reason, detail) = self.episode.task, self._stop()
        measured = is_measured(self.episode) and reason in ("budget_spent", "model_stopped")
        self._run.add_task(task)
        self._run.put(
            StoredEpisode(
                id=self._id,
                group_id=task.id,
                task_id=task.id,
                task_sha256=task.sha256,
                model=self._model,
                messages=tuple(self._messages),
                tools=tuple(self.episode.tools),
                turns=tuple(self._turns),
                submissions=tuple(self._submissions),
                pay=self._pay,
                stop_reason=reason,
                detail=detail,
                outcome="measured" if measured else "unmeasured",
            )
        )

    def _stop(self) -> tuple[str, str]:
        """Why the episode will have ended, if nothing more is heard of the agent."""
        if self._failure:
            return self._failure
        if any(submission.verdict is None for submission in self._submissions):
            return "interrupted", "its last submission has no verdict, which `agent-env rescore` can give it"
        return "budget_spent" if self.episode.done else "model_stopped", ""


def _next_id(run: RunWriter, task: Task) -> str:
    earlier = [episode.task_sha256 for episode in run.episodes() if episode.group_id == task.id]
    if set(earlier) - {task.sha256}:
        raise InputError(f"{run.folder} holds a different task with the id {task.id!r}. Name a new folder.")
    names = (f"{task.id}#{number}" for number in itertools.count(len(earlier)))
    return next(name for name in names if not run.episode(name) and name not in run.damage.episodes)
