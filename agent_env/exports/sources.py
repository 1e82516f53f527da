"""An episode with all that its rows need: its run, its task and its rewards."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from agent_env.exports.messages import normalised
from agent_env.exports.rows import Message
from agent_env.records import Split, Task
from agent_env.runs.folder import RunReader
from agent_env.runs.records import INFERRED, StoredEpisode
from agent_env.runs.rewards import Formula, stored_episode_reward, submission_reward
from agent_env.tasks.catalog import split_of
from agent_env.tools.schemas import SUBMIT, tool_schemas

OUR_TOOLS = tool_schemas()
IDLE_LINE = re.compile(r"\s*($|//|#(?!\s*(include|define|undef|pragma|if|ifdef|ifndef|elif|else|endif)\b))")


@dataclass(frozen=True)
class SourceEpisode:
    """Methods take the number of a submission, or None for an episode that has none."""

    run: RunReader
    run_name: str
    episode: StoredEpisode
    formula: Formula
    formula_name: str

    @cached_property
    def task(self) -> Task | None:
        return self.run.task_of(self.episode)

    @cached_property
    def split(self) -> Split | None:
        return split_of(self.task) if self.task else None

    @cached_property
    def messages(self) -> list[Message]:
        return [normalised(message) for message in self.episode.messages]

    @cached_property
    def tools(self) -> list[dict[str, Any]]:
        """A transcript that calls our tool was offered our tools, though it may not say so."""
        submitted = any(not submission.draft for submission in self.episode.submissions)
        return list(self.episode.tools) or (OUR_TOOLS if submitted else [])

    @property
    def offers_submit(self) -> bool:
        return any(tool.get("function", tool).get("name") == SUBMIT for tool in self.tools)

    @cached_property
    def rewards(self) -> list[float | None]:
        return [submission_reward(submission, self.formula) for submission in self.episode.submissions]

    @cached_property
    def episode_reward(self) -> float | None:
        return stored_episode_reward(self.episode, self.formula)

    @property
    def paid(self) -> int | None:
        """The submission that sets the episode's reward."""
        if not self.rewards:
            return None
        if None in self.rewards:
            return self.rewards.index(None)
        numbers = range(len(self.rewards))
        return numbers[-1] if self.episode.pay == "last" else max(numbers, key=lambda n: self.rewards[n] or 0.0)

    def name(self, number: int | None = None) -> str:
        return f"{self.run_name}/{self.episode.id}" + ("" if number is None else f", submission {number}")

    def setting(self, number: int | None) -> dict[str, Any]:
        """Speedups can be compared only where all of these agree, and `tf32`, which has no column."""
        verdict = None if number is None else self.episode.submissions[number].verdict
        hardware = None
        if verdict and (machine := verdict.machine):
            hardware = machine.cpu if verdict.device == "cpu" else machine.gpu.name if machine.gpu else None
        return {
            "task_id": self.episode.task_id,
            "task_sha256": self.episode.task_sha256,
            "split": self.split,
            "device": verdict.device if verdict else None,
            "hardware": hardware,
            "baseline_mode": (verdict.baseline_mode or "eager") if verdict and verdict.baseline else None,
            "reward_formula": self.formula_name,
        }

    def tf32(self, number: int | None) -> bool:
        verdict = None if number is None else self.episode.submissions[number].verdict
        return bool(verdict and verdict.tf32)

    def origin(self) -> dict[str, Any]:
        episode = self.episode
        return {
            "run": self.run_name,
            "episode_id": episode.id,
            "group_id": episode.group_id,
            "model": episode.model,
            "source": PurePath(episode.source).name if episode.source else None,
            "source_path": episode.source,
            "source_line": episode.source_line,
            "matched_by": episode.matched_by,
            "inferred_task": episode.matched_by in INFERRED,
        }

    def result(self, number: int | None) -> dict[str, Any]:
        submission = None if number is None else self.episode.submissions[number]
        verdict = submission.verdict if submission else None
        return {
            "kernel_code": submission.kernel_code if submission else None,
            "status": verdict.status if verdict else None,
            "speedup": verdict.speedup if verdict else None,
            "reward": None if number is None else self.rewards[number],
            "draft": submission.draft if submission else False,
            "repair": submission.repair if submission else "none",
        }

    def identity(self, number: int) -> str:
        return digest(self.setting(number), self.tf32(number), self.code_digest(number))

    def code_digest(self, number: int) -> str:
        """Equal for kernels that differ only in blank lines, lines of comment and trailing space."""
        lines = self.episode.submissions[number].kernel_code.splitlines()
        return digest([line.rstrip() for line in lines if not IDLE_LINE.match(line)])


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def tools_text(tools: list[dict[str, Any]]) -> str:
    return json.dumps(tools, ensure_ascii=False)
