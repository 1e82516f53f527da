"""An episode with all that its rows need: its run, its task and its rewards."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from agent_env.exports.messages import normalised
from agent_env.exports.rows import Message
from agent_env.formulas import Formula
from agent_env.records import Split, Task
from agent_env.runs.code import lines_that_count
from agent_env.runs.folder import RunReader
from agent_env.runs.paid import leaves_work
from agent_env.runs.records import INFERRED, StoredEpisode
from agent_env.runs.rewards import stored_episode_reward, submission_reward
from agent_env.tasks.catalog import split_of
from agent_env.tools.schemas import SUBMIT, tool_schemas

OUR_TOOLS = tool_schemas()


@dataclass(frozen=True)
class SourceEpisode:
    """Methods take the number of a submission, or None for an episode that has none."""

    run: RunReader
    run_name: str
    episode: StoredEpisode
    formula: Formula | None
    """With None, the rewards are those that the run was given."""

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
        return list(self.episode.tools) or (OUR_TOOLS if submitted and not self.submits_in_text else [])

    @cached_property
    def submits_in_text(self) -> bool:
        """The model took its turns with no tools, and handed its code in as blocks."""
        calls = any("tool_calls" in message for message in self.messages)
        return bool(self.episode.turns) and not self.episode.tools and not calls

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
        """Speedups can be compared only where these agree for a task, and `tf32`, which has no column."""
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
            "baseline": self.run.manifest.baseline_of(verdict) if verdict and verdict.baseline else None,
            "baseline_mode": (verdict.baseline_mode or "eager") if verdict and verdict.baseline else None,
            "judge_rules": self.run.manifest.judge_rules,
            "reward_formula": self.formula.name if self.formula else self.run.manifest.reward_formula,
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
            "source_step": episode.source_step,
            "source_score": episode.source_score,
        }

    def result(self, number: int | None) -> dict[str, Any]:
        submission = None if number is None else self.episode.submissions[number]
        verdict = submission.verdict if submission else None
        return {
            "kernel_code": submission.kernel_code if submission else None,
            "status": verdict.status if verdict else None,
            "speedup": verdict.speedup if verdict else None,
            "speedup_over_eager": verdict.speedup_over_eager if verdict else None,
            "bound_share": verdict.bound_share if verdict else None,
            "left_share": verdict.left_share if verdict else None,
            "own_share": verdict.own_share if verdict else None,
            "reward": None if number is None else self.rewards[number],
            "draft": submission.draft if submission else False,
            "repair": submission.repair if submission else "none",
        }

    def identity(self, number: int) -> str:
        return digest(self.setting(number), self.tf32(number), self.code_digest(number))

    def code_digest(self, number: int) -> str:
        """Equal for kernels that differ only in blank lines, lines of comment and trailing space."""
        return digest(lines_that_count(self.episode.submissions[number].kernel_code))

    def leaves_work(self, number: int) -> bool:
        """Whether it is correct with the help of libraries, or was rejected for that."""
        verdict = self.episode.submissions[number].verdict
        return bool(verdict and verdict.status in ("correct", "rejected") and leaves_work(verdict))


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def tools_text(tools: list[dict[str, Any]]) -> str:
    return json.dumps(tools, ensure_ascii=False)
