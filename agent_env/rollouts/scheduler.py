"""Keeps a number of episodes under way, and stores each as it ends."""

import asyncio
from collections.abc import Iterator

from agent_env.env import KernelEnv
from agent_env.episode import validate_task_of
from agent_env.records import Task, Verdict
from agent_env.rollouts.agent_loop import AgentLoop, RolloutContext
from agent_env.rollouts.circuit_breaker import CircuitBreaker
from agent_env.rollouts.notices import one_line
from agent_env.rollouts.plan import Plan
from agent_env.rollouts.stops import Stop
from agent_env.runs.folder import RunWriter
from agent_env.runs.records import NOT_THE_MODELS_FAULT, StoredEpisode


class Scheduler:
    def __init__(self, env: KernelEnv, plan: Plan, run: RunWriter, context: RolloutContext, concurrency: int) -> None:
        self._env, self._plan, self._run, self._context, self._concurrency = env, plan, run, context, concurrency
        self._breaker = CircuitBreaker(concurrency)
        self._run_is_new = len(run) == 0
        self._latest: tuple[Task, asyncio.Future[Verdict]] | None = None

    async def play(self, episodes: Iterator[tuple[Task, str]]) -> None:
        """Each slot takes the next episode when it is free, so only those under way are in memory."""
        try:
            async with asyncio.TaskGroup() as slots:
                for _ in range(self._concurrency):
                    slots.create_task(self._fill_slot(episodes))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _fill_slot(self, episodes: Iterator[tuple[Task, str]]) -> None:
        for task, episode_id in episodes:
            episode, stop = await self._play_one(task, episode_id)
            # Shielded, so that an episode which has ended is kept even if another stops the run just then.
            await asyncio.shield(asyncio.to_thread(self._store, task, episode))
            self._context.stats.add(episode)
            if episode.outcome == "unmeasured":
                self._tell_why_unmeasured(episode)
            self._breaker.watch(episode, stop)

    async def _play_one(self, task: Task, episode_id: str) -> tuple[StoredEpisode, Stop]:
        episode = self._env.reset(task)
        loop = AgentLoop(episode_id, episode, self._plan.prompt_for(task), self._context)
        if not self._latest or self._latest[0] is not task:
            self._latest = task, validate_task_of(episode)
        validation = self._latest[1]
        # No tokens go to an unfit task. But a new run's first episode doesn't wait for the scorer to start, so that a
        # wrong URL or key shows at once.
        goes_ahead, self._run_is_new = self._run_is_new, False
        try:
            stop = await loop.play() if goes_ahead else None
            verdict = await validation
        finally:
            validation.cancel()
        if verdict.status == "task_error":
            stop = Stop("task_error", one_line(verdict.cause))
        stop = stop or await loop.play()
        return loop.record(stop), stop

    def _store(self, task: Task, episode: StoredEpisode) -> None:
        self._run.add_task(task)
        self._run.put(episode)

    def _tell_why_unmeasured(self, episode: StoredEpisode) -> None:
        ours = episode.stop_reason in NOT_THE_MODELS_FAULT
        cause, why = (
            (episode.stop_reason, episode.detail) if ours else ("not_run", "this machine can't run its kernels")
        )
        self._context.notices.once(cause, f"{one_line(episode.id)} is unmeasured. {cause}: {why}")
