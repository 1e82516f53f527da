"""One task, one budget, one reward. Knows no trainer and no model client."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agent_env.execution.executor import Executor
from agent_env.jobs import ScoreJob, ValidateJob
from agent_env.records import Device, EpisodeRules, Limits, Record, Status, Task, Verdict
from agent_env.reward import episode_reward
from agent_env.tools.prompt import describe_machine, prompt_messages
from agent_env.tools.schemas import BadCall, SubmitKernel, parse_call, tool_schemas


class Step(Record):
    """The result of one tool call. Only `observation` is for the model's eyes."""

    observation: str
    done: bool
    verdict: Verdict | None = None

    @property
    def status(self) -> Status | None:
        """None unless a kernel was scored."""
        return self.verdict.status if self.verdict else None


class Submission(Record):
    kernel_code: str
    verdict: Verdict


class Episode:
    """Made by `KernelEnv.reset`."""

    def __init__(
        self,
        task: Task,
        device: Device,
        rules: EpisodeRules,
        limits: Limits,
        scorer: Executor,
        threads: ThreadPoolExecutor,
    ) -> None:
        self.task = task
        self.messages = prompt_messages(task, device, rules, limits)
        self.tools = tool_schemas()
        self.submissions: tuple[Submission, ...] = ()
        self._device, self._rules, self._scorer, self._threads = device, rules, scorer, threads
        # Parallel calls take turns, so that they can't overspend, and "last" is the last that the model wrote.
        self._turn, self._async_turn = threading.Lock(), asyncio.Lock()

    @property
    def submissions_left(self) -> int:
        free = self._rules.free_compile_errors
        return self._rules.submissions - sum(
            not (free and s.verdict.status == "compile_error") for s in self.submissions
        )

    @property
    def done(self) -> bool:
        return self.submissions_left == 0

    @property
    def reward(self) -> float | None:
        """What the episode earns if it ends now. None if any submission went unmeasured: mask it, never pay it 0."""
        return episode_reward([submission.verdict.reward for submission in self.submissions], self._rules.pay)

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Step:
        """Run a tool. `arguments` may be the JSON text that the model wrote. A bad call is answered, not raised."""
        try:
            call = parse_call(name, dict(arguments) if isinstance(arguments, Mapping) else arguments)
        except BadCall as error:
            return Step(observation=f"Error: {error} No submission was spent.", done=self.done)
        if not isinstance(call, SubmitKernel):
            return Step(observation=describe_machine(self._scorer.machine(), self._device), done=self.done)
        with self._turn:
            return self._submit(call.kernel_code)

    async def acall(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Step:
        async with self._async_turn:
            return await asyncio.get_running_loop().run_in_executor(self._threads, self.call, name, arguments)

    def _submit(self, code: str) -> Step:
        if self.done:
            return Step(observation="Error: no submissions are left, so this was not scored. Stop here.", done=True)
        verdict = self._scorer.run(ScoreJob(task=self.task, kernel_code=code))
        self.submissions += (Submission(kernel_code=code, verdict=verdict),)
        if self._rules.one_shot:
            return Step(observation="Submitted. The episode is over.", done=True, verdict=verdict)
        budget = f"Submissions left: {self.submissions_left}." + " The episode is over." * self.done
        return Step(observation=f"{verdict.feedback}\n{budget}", done=self.done, verdict=verdict)


def validate_task_of(episode: Episode) -> asyncio.Future[Verdict]:
    """Whether its task is fit to be scored. Waits its turn among the submissions."""
    return asyncio.get_running_loop().run_in_executor(
        episode._threads, episode._scorer.run, ValidateJob(task=episode.task)
    )
