"""What a run is to hold, and which of that its folder still lacks."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from agent_env.env import KernelEnv, TaskName, settings_of
from agent_env.errors import InputError
from agent_env.records import Task
from agent_env.rollouts.credentials import Credentials
from agent_env.rollouts.options import Policy
from agent_env.runs.records import NOT_THE_MODELS_FAULT, StoredEpisode
from agent_env.settings import Settings
from agent_env.tasks.catalog import load_task
from agent_env.tools.prompt import describe_machine, prompt_messages
from agent_env.tools.schemas import tool_schemas


@dataclass(frozen=True)
class Plan:
    tasks: tuple[Task, ...]
    samples: int
    policy: Policy
    settings: Settings
    specs: str = ""
    """The device, in the words of `get_gpu_specs`, for a model that can't call it."""

    @classmethod
    def of(cls, env: KernelEnv, tasks: TaskName | Iterable[TaskName], samples: int, policy: Policy) -> Self:
        if not isinstance(samples, int) or samples < 1:
            raise InputError(f"samples must be a whole number above 0, and is {samples!r}")
        by_id: dict[str, Task] = {}
        for task in map(load_task, [tasks] if isinstance(tasks, Task | str | os.PathLike) else tasks):
            if by_id.setdefault(task.id, task).source != task.source:
                raise InputError(f"two different tasks have the id {task.id!r}")
        if not by_id:
            raise InputError("a rollout needs at least one task")
        # Defaults are spelt out, so that naming one on resuming is no change.
        settings = settings_of(env)
        if settings.tools.added and not policy.tool_calls:
            raise InputError(f"a model with no tool calls can't use {', '.join(settings.tools.budgets)}: leave it out")
        turns = policy.max_turns or 2 * settings.rules.submissions + 4 + sum(settings.tools.budgets.values())
        scoring = settings.scoring.model_copy(update={"device": settings.scoring.device or "cuda"})
        return cls(
            tuple(by_id.values()),
            samples,
            policy.model_copy(update={"max_turns": turns}),
            settings.model_copy(update={"scoring": scoring}),
        )

    def on_the_machine_of(self, env: KernelEnv) -> Self:
        if self.policy.tool_calls:
            return self
        return replace(self, specs=describe_machine(env.machine(), self.settings.scoring.device or "cuda"))

    def prompt_for(self, task: Task) -> list[dict[str, str]]:
        settings, policy = self.settings, self.policy
        return prompt_messages(
            task,
            settings.scoring.device or "cuda",
            settings.rules,
            settings.scoring,
            policy.system_template,
            policy.task_template,
            settings.tools.budgets,
            tool_calls=policy.tool_calls,
            specs=self.specs,
        )

    def config(self, credentials: Credentials) -> dict[str, Any]:
        # Of every prompt: a template's error shows before any token is paid for, and so does an upgrade's new wording.
        prompts = hashlib.sha256(json.dumps(tool_schemas(self.settings.tools)).encode())
        for task in sorted(self.tasks, key=lambda task: task.id):
            prompts.update(json.dumps(self.prompt_for(task)).encode())
        return {
            # A stored config without the key had tool calls, and must compare as equal.
            **self.policy.model_dump(exclude={"tool_calls"} if self.policy.tool_calls else None),
            "extra_body": credentials.storable_extra_body,
            "samples": self.samples,
            **self.settings.for_a_run(),
            "tasks": {task.id: task.sha256 for task in self.tasks},
            "prompts_sha256": prompts.hexdigest(),
        }

    def to_play(self, again: Mapping[str, bool]) -> Iterator[tuple[Task, str]]:
        """`again` says of each stored episode whether to play it again.

        The missing come first, so that episodes which fail every time can't stop a resumed run ahead of them.
        A task's samples are together, for the server's prefix cache and the scorer's warm reference.
        """
        yield from ((task, name) for task, name in self._episodes() if name not in again)
        yield from ((task, name) for task, name in self._episodes() if again.get(name))

    def _episodes(self) -> Iterator[tuple[Task, str]]:
        digits = len(str(self.samples - 1))
        return ((task, f"{task.id}#{sample:0{digits}}") for task in self.tasks for sample in range(self.samples))


def is_worth_redoing(episode: StoredEpisode, env: KernelEnv) -> bool:
    if episode.outcome != "unmeasured":
        return False
    # What remains is `not_run`, which would only come out the same until the machine has a GPU.
    return episode.stop_reason in NOT_THE_MODELS_FAULT or env.machine().gpu is not None
