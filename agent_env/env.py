"""The environment: makes episodes, and scores without one."""

import os
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, cast, get_args

from pydantic import ValidationError

from agent_env.cluster.address import checked_address
from agent_env.episode import Episode
from agent_env.errors import InputError
from agent_env.execution.executor import Executor
from agent_env.execution.preparing import Preparer
from agent_env.executors import agreed_with_the_server, open_executor
from agent_env.formulas import DEFAULT, KERNEL_WORK, Formula, Reward, find_formula
from agent_env.jobs import BaselineJob, Job, Result, ScoreJob, ValidateJob
from agent_env.records import (
    Baseline,
    Device,
    EpisodeRules,
    Language,
    Limits,
    Machine,
    Pay,
    Reuse,
    Sandbox,
    ScoringOptions,
    Task,
    Verdict,
)
from agent_env.remote.access import checked_url
from agent_env.remote.wire import flat
from agent_env.settings import NamedServer, Settings
from agent_env.tasks.catalog import load_task
from agent_env.tools.registry import ToolName, ToolRegistry

TaskName = Task | str | os.PathLike[str]
DEFAULT_SUBMISSIONS = 4
BASELINE_VARIABLE = "AGENT_ENV_BASELINE"
# Enough for the nodes that join later. A thread is only started when there is work for it.
CLUSTER_THREADS = 1024


@dataclass(frozen=True)
class _Running:
    executor: Executor
    preparer: Preparer
    threads: ThreadPoolExecutor
    pid: int


class KernelEnv:
    """Safe to share between threads. A pickled or forked copy starts workers of its own.

    Args:
        server: The URL of an `agent-env serve` that does the scoring. Of the eight options that follow, those left
            out are then the server's, and those given must match it. Its token is read from `AGENT_ENV_TOKEN`.
        device: The target. With None it is `cuda` where there is a GPU. Elsewhere `score` runs C++ and only compiles
            CUDA, and `reset` asks for a device to be named.
        sandbox: With None it is `docker` where an engine and the image are there, else `local`.
        limits: What one submission may use.
        baseline: What a speedup is measured against: the reference as it is (`eager`), under `torch.compile`
            (`compile`), or the quickest of these and their CUDA graphs (`best`). The default is `AGENT_ENV_BASELINE`,
            or else `best`.
        tf32: TF32 is on for the reference and the submission, with a tolerance to match. A task's own `ALLOW_TF32`
            wins over this.
        reuse: What the caches on disk keep. With `all`, the default, the same submission always gets the same verdict.
        advice: Feedback says where a kernel's time goes, and what it uses of the GPU.
        language: The prompt asks for this GPU language, and only its kernels count as the submission's own work.
        ray: Score on the Ray cluster at this `HOST:PORT`, or with "auto" on the one that this process or machine is in.
            The target is then `cuda` unless `device` says otherwise.
        reward: The formula that pays a submission: a name, `module:function`, or a function that takes `verdict`, and
            `kernel_code` too if it likes. It runs in this process, also with a server.
        submissions: An episode's budget.
        pay: Whether an episode earns the reward of its best submission or of its last.
        free_compile_errors: A submission that fails to compile spends no budget.
        one_shot: An episode has a single submission, and the model gets no feedback.
        tools: Tools to add to the default two: each a built-in tool's name, `module:attribute`, or a `Tool` subclass.
    """

    _running: _Running | None

    def __init__(
        self,
        *,
        server: str | None = None,
        device: Device | None = None,
        sandbox: Sandbox | None = None,
        limits: Limits | None = None,
        baseline: Baseline | None = None,
        tf32: bool | None = None,
        reuse: Reuse | None = None,
        advice: bool | None = None,
        language: Language | None = None,
        ray: str | None = None,
        reward: Reward = DEFAULT,
        submissions: int | None = None,
        pay: Pay = "best",
        free_compile_errors: bool = False,
        one_shot: bool = False,
        tools: Iterable[ToolName] | None = None,
    ) -> None:
        if server is not None and ray is not None:
            raise InputError("name a server or a Ray cluster, not both. To use both, start the server with --ray.")
        if one_shot and (free_compile_errors or submissions not in (None, 1)):
            raise InputError("one_shot means a single submission: leave out submissions and free_compile_errors")
        if language is not None and device == "cpu":
            raise InputError(f"the language {language} is for the GPU, and the target is the CPU: leave one out")
        if language is not None and server is None:
            device = "cuda"
        if submissions is None:
            submissions = 1 if one_shot else DEFAULT_SUBMISSIONS
        if baseline is None and server is None:
            baseline = _baseline_from_the_environment()
        given = {
            "device": device,
            "sandbox": sandbox,
            "limits": limits,
            "baseline": baseline,
            "tf32": tf32,
            "advice": advice,
            "reuse": reuse,
            "language": language,
        }
        try:
            scoring = ScoringOptions.model_validate({name: value for name, value in given.items() if value is not None})
            rules = EpisodeRules(
                submissions=submissions,
                pay=pay,
                free_compile_errors=free_compile_errors,
                one_shot=one_shot,
            )
        except ValidationError as error:
            raise InputError.from_validation(error) from None
        named = flat(scoring.model_dump(exclude_unset=True))
        self.__setstate__(
            Settings(
                scoring=scoring,
                rules=rules,
                server=None if server is None else NamedServer(url=checked_url(server), named=named),
                ray=None if ray is None else checked_address(ray),
                tools=ToolRegistry.adding(tools),
                formula=find_formula(reward) or KERNEL_WORK,
            )
        )

    def reset(self, task: TaskName) -> Episode:
        """Start an episode on a built-in task's id, a task file, or a `Task`. Meanwhile its baseline is prepared."""
        episode = unprepared_episode(self, task)
        self.prepare(episode.task)
        return episode

    def prepare(self, task: TaskName) -> None:
        """Have a worker compile and time the task's reference in the background. Returns at once."""
        loaded, running = load_task(task), self._start()
        # The eager time is taken while the first submission is built.
        if self._settings.scoring.baseline != "eager":
            running.preparer.prepare(loaded)

    def score(self, task: TaskName, kernel_code: str) -> Verdict:
        if not isinstance(kernel_code, str):
            raise InputError(f"kernel_code must be the text of a Python file, and is a {type(kernel_code).__name__}")
        verdict = self._start().executor.run(ScoreJob(task=load_task(task), kernel_code=kernel_code))
        return self._settings.formula.paid(verdict, kernel_code)

    def score_many(self, submissions: Iterable[tuple[TaskName, str]]) -> list[Verdict]:
        """Score pairs of task and code, many at once. The verdicts are in the order of the pairs."""
        # A mistyped id is reported before hours are spent on the pairs ahead of it.
        pairs = [(load_task(task), code) for task, code in submissions]
        return list(self._start().threads.map(lambda pair: self.score(*pair), pairs))

    def validate(self, task: TaskName) -> Verdict:
        """`correct` if the task is fit to be scored, else `task_error` with the reason."""
        return self._start().executor.run(ValidateJob(task=load_task(task)))

    def time_baseline(self, task: TaskName) -> Verdict:
        """As `validate`, once every form of the reference is timed. The verdict's `forms` has each one's result."""
        return self._start().executor.run(BaselineJob(task=load_task(task)))

    def machine(self) -> Machine:
        """What scores. Starts a worker if none is running."""
        return self._start().executor.machine()

    def close(self) -> None:
        """End the workers, and with them the episodes under way. Later calls start new workers."""
        with self._lock:
            running, self._running = self._running, None
        if running and running.pid == os.getpid():
            running.threads.shutdown(wait=False, cancel_futures=True)
            running.executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> Any:
        return self._settings

    def __setstate__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._running = None

    def _start(self) -> _Running:
        with self._lock:
            if not self._running or self._running.pid != os.getpid():
                self._settings = agreed_with_the_server(self._settings)
                executor = open_executor(self._settings)
                # Twice the capacity, so that a worker's next submission is already waiting there.
                threads = max(2 * executor.capacity, CLUSTER_THREADS if self._settings.ray else 0)
                self._running = _Running(executor, Preparer(executor), ThreadPoolExecutor(threads), os.getpid())
            return self._running


class _EnvWithFormula(KernelEnv):
    """Has no workers of its own."""

    def __init__(self, env: KernelEnv, formula: Formula) -> None:
        self._env, self._settings = env, settings_of(env).model_copy(update={"formula": formula})

    def close(self) -> None:
        self._env.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _EnvWithFormula, (self._env, self._settings.formula)

    def _start(self) -> _Running:
        return self._env._start()


def with_reward(env: KernelEnv, reward: Reward) -> KernelEnv:
    """The same environment and workers, paying by another formula if `reward` chooses one."""
    return _EnvWithFormula(env, formula) if (formula := find_formula(reward)) else env


def _baseline_from_the_environment() -> Baseline | None:
    if (text := os.environ.get(BASELINE_VARIABLE) or None) not in (None, *get_args(Baseline)):
        raise InputError(f"{BASELINE_VARIABLE} must be one of {', '.join(get_args(Baseline))}, and is {text!r}")
    return cast(Baseline | None, text)


def unprepared_episode(env: KernelEnv, task: TaskName) -> Episode:
    """For one who only wants its prompt. A dataset's worth of calls to `reset` would compile every task."""
    loaded, running, settings = load_task(task), env._start(), env._settings
    return Episode(
        loaded,
        target_of(env),
        settings.rules,
        settings.scoring,
        running.executor,
        running.threads,
        settings.tools,
        settings.formula,
    )


def run_job(env: KernelEnv, job: Job[Result]) -> Result:
    return env._start().executor.run(job)


def settings_of(env: KernelEnv) -> Settings:
    """Those that really apply. A server is asked for its own, once."""
    if env._settings.server and not env._settings.server.agreed:
        env._start()
    return env._settings


def target_of(env: KernelEnv) -> Device:
    """Of its episodes, which unlike `score` can't choose by what is submitted."""
    settings = settings_of(env)
    if not settings.scoring.device and not settings.ray and not env.machine().gpu:
        raise InputError(
            'this machine has no GPU: pass --device cpu (in Python, device="cpu") to score C++, '
            "or cuda to only compile CUDA"
        )
    return settings.scoring.device or "cuda"


def capacity_of(env: KernelEnv) -> int:
    """How many submissions at once keep its executor busy."""
    return 2 * env._start().executor.capacity
