"""One task, one budget, one reward. Knows no trainer and no model client."""

import asyncio
import logging
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, cast

from pydantic import Field

from agent_env.errors import SetupError
from agent_env.execution.executor import Executor
from agent_env.formulas import Formula
from agent_env.jobs import Job, Result, ScoreJob, ValidateJob
from agent_env.records import CallCost, Device, EpisodeRules, Record, ScoringOptions, Status, Task, ToolResult, Verdict
from agent_env.reward import episode_reward
from agent_env.tools.arguments import SHOWN_CHARS, ToolError, parse_arguments
from agent_env.tools.feedback import short_and_plain
from agent_env.tools.prompt import prompt_messages
from agent_env.tools.registry import ToolRegistry
from agent_env.tools.schemas import tool_schemas
from agent_env.tools.submit_kernel import SubmitArguments, SubmitKernel
from agent_env.tools.tool import Tool, ToolContext

log = logging.getLogger("agent_env")


class Step(Record):
    """The result of one tool call. Only `observation` is for the model's eyes."""

    observation: str
    done: bool
    verdict: Verdict | None = Field(default=None, description="of a submission, and never of an added tool's job")
    is_error: bool = Field(default=False, description="the call was refused, or the tool failed")
    cost: CallCost | None = Field(default=None, description="of a call of an added tool that spent its budget")

    @property
    def status(self) -> Status | None:
        """None unless a submission was scored."""
        return self.verdict.status if self.verdict else None


class Submission(Record):
    kernel_code: str
    verdict: Verdict


class CostedCall(Record):
    arguments: Any = Field(description="as they were given")
    cost: CallCost


class Episode:
    """Made by `KernelEnv.reset`."""

    def __init__(
        self,
        task: Task,
        device: Device,
        rules: EpisodeRules,
        scoring: ScoringOptions,
        executor: Executor,
        threads: ThreadPoolExecutor,
        registry: ToolRegistry,
        formula: Formula,
    ) -> None:
        self.task = task
        self.messages = prompt_messages(task, device, rules, scoring, tool_budgets=registry.budgets)
        self.tools = tool_schemas(registry)
        self.submissions: tuple[Submission, ...] = ()
        self._rules, self._executor, self._threads, self._registry = rules, executor, threads, registry
        self._formula = formula
        self._costed_calls: tuple[CostedCall, ...] = ()
        context = ToolContext(task, device, rules, scoring.limits, executor.machine)
        self._instances, self._calls_left = {tool: tool(context) for tool in registry}, registry.budgets
        # Parallel calls take turns, so that they can't overspend, and "last" is the last that the model wrote.
        self._turn, self._async_turn = threading.Lock(), asyncio.Lock()

    @property
    def submissions_left(self) -> int:
        free = self._rules.free_compile_errors
        return self._rules.submissions - sum(
            not (free and s.verdict.status == "compile_error") for s in self.submissions
        )

    @property
    def calls_left(self) -> dict[str, int]:
        """Of each added tool."""
        return dict(self._calls_left)

    @property
    def done(self) -> bool:
        return self.submissions_left == 0

    @property
    def reward(self) -> float | None:
        """What the episode earns if it ends now. None if any submission went unmeasured: mask it, never pay it 0."""
        return episode_reward([submission.verdict.reward for submission in self.submissions], self._rules.pay)

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Step:
        """Run a tool. `arguments` may be the JSON text that the model wrote. A bad call is answered, not raised."""
        given = dict(arguments) if isinstance(arguments, Mapping) else arguments
        try:
            return self._call(self._tool_named(name), given)
        except ToolError as error:
            return self._error(f"{short_and_plain(str(error))} No submission was spent.")

    async def acall(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Step:
        async with self._async_turn:
            return await asyncio.get_running_loop().run_in_executor(self._threads, self.call, name, arguments)

    def _tool_named(self, name: str) -> Tool:
        if not (tool := self._registry.find(name)):
            tools = self._registry.names_in_words()
            raise ToolError(f"There is no tool named {str(name)[:SHOWN_CHARS]!r}. The tools are {tools}.")
        return self._instances[tool]

    def _call(self, tool: Tool, given: object) -> Step:
        if tool.name in self._calls_left:
            with self._turn:
                return self._call_added(tool, given)
        if isinstance(tool, SubmitKernel):
            submitted = parse_arguments(SubmitArguments, given, tool.usage())
            with self._turn:
                return self._submit(tool, submitted)
        return Step(observation=tool.feedback(tool.arguments(), None), done=self.done)

    def _submit(self, tool: SubmitKernel, arguments: SubmitArguments) -> Step:
        if self.done:
            return self._error("no submissions are left, so this was not scored. Stop here.")
        verdict = self._run(tool.job(arguments))
        self.submissions += (Submission(kernel_code=arguments.kernel_code, verdict=verdict),)
        budget = "" if self._rules.one_shot else f"\nSubmissions left: {self.submissions_left}."
        observation = tool.feedback(arguments, verdict) + budget + " The episode is over." * self.done
        return Step(observation=observation, done=self.done, verdict=verdict)

    def _call_added(self, tool: Tool, given: object) -> Step:
        if self.done:
            return self._error("the episode is over, so this was not run. Stop here.")
        if not self._calls_left[tool.name]:
            raise ToolError(f"No calls of {tool.name} are left, so this was not run.")
        with _bugs_as_errors(tool):
            arguments = parse_arguments(tool.arguments, given, tool.usage())
            job = tool.job(arguments)
        result = None if job is None else self._run(job)
        self._calls_left[tool.name] -= 1
        self._costed_calls += (CostedCall(arguments=given, cost=(cost := _cost_of(tool, result))),)
        with _bugs_as_errors(tool):
            feedback = short_and_plain(tool.feedback(arguments, result), tool.max_chars)
        observation = f"{feedback}\nCalls of this tool left: {self._calls_left[tool.name]}."
        return Step(observation=observation, done=False, cost=cost)

    def _run(self, job: Job[Result]) -> Result:
        result = self._executor.run(job)
        if isinstance(job, ScoreJob) and isinstance(result, Verdict):
            return cast(Result, self._formula.paid(result, job.kernel_code))
        return result

    def _error(self, text: str) -> Step:
        return Step(observation=f"Error: {text}", done=self.done, is_error=True)


def _cost_of(tool: Tool, result: object) -> CallCost:
    if not isinstance(result, ToolResult | Verdict):
        return CallCost(name=tool.name)
    return CallCost(name=tool.name, **result.model_dump(include={"status", "total_s", "queue_s", "device_s"}))


@contextmanager
def _bugs_as_errors(tool: Tool) -> Iterator[None]:
    """An exception leaves an episode unmeasured, so a model that could set off a tool's bug would escape its 0."""
    try:
        yield
    except (ToolError, SetupError):
        raise
    except Exception:
        log.exception("The tool %s failed.", tool.name)
        # Without the exception's text, which might hold a verdict's seeds.
        raise ToolError(f"{tool.name} failed on this call.") from None


def is_measured(episode: Episode) -> bool:
    """Not whether it has a reward, since a formula may give a measured submission None."""
    return all(submission.verdict.measured for submission in episode.submissions)


def costed_calls(episode: Episode) -> tuple[CostedCall, ...]:
    """Those that spent an added tool's budget, in order."""
    return episode._costed_calls


def validate_task_of(episode: Episode) -> asyncio.Future[Verdict]:
    """Whether its task is fit to be scored. Waits its turn among the submissions."""
    job = ValidateJob(task=episode.task)
    return asyncio.get_running_loop().run_in_executor(episode._threads, episode._executor.run, job)
