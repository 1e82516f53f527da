"""Keeps a number of episodes under way, and stores each as it ends."""

import asyncio
from collections.abc import Iterator

from agent_env.env import KernelEnv
from agent_env.episode import validate_task_of
from agent_env.records import Task, Verdict
from agent_env.rollouts.breaker import Breaker
from agent_env.rollouts.notices import one_line
from agent_env.rollouts.plan import Plan
from agent_env.rollouts.player import Player, Shared
from agent_env.rollouts.stops import NOT_THE_MODELS_FAULT, Stop
from agent_env.runs.folder import RunWriter
from agent_env.runs.records import StoredEpisode


class Schedule:
    def __init__(self, env: KernelEnv, plan: Plan, run: RunWriter, shared: Shared, concurrency: int) -> None:
        self._env, self._plan, self._run, self._shared, self._concurrency = env, plan, run, shared, concurrency
        self._breaker = Breaker(concurrency)
        self._run_is_new = len(run) == 0
        self._latest: tuple[Task, asyncio.Future[Verdict]] | None = None

    async def play(self, episodes: Iterator[tuple[Task, str]]) -> None:
        """Each lane takes the next episode when it is free, so only those under way are in memory."""
        try:
            async with asyncio.TaskGroup() as lanes:
                for _ in range(self._concurrency):
                    lanes.create_task(self._lane(episodes))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _lane(self, episodes: Iterator[tuple[Task, str]]) -> None:
        for task, episode_id in episodes:
            episode = await self._play_one(task, episode_id)
            # Shielded, so that an episode which has ended is kept even if another stops the run just then.
            await asyncio.shield(asyncio.to_thread(self._store, task, episode))
            self._shared.tally.add(episode)
            if episode.outcome == "unmeasured":
                self._tell_why_unmeasured(episode)
            self._breaker.watch(episode)

    async def _play_one(self, task: Task, episode_id: str) -> StoredEpisode:
        episode = self._env.reset(task)
        player = Player(episode_id, episode, self._plan.prompt_for(task), self._shared)
        if not self._latest or self._latest[0] is not task:
            self._latest = task, validate_task_of(episode)
        validation = self._latest[1]
        # No tokens go to an unfit task. But a new run's first episode doesn't wait for the scorer to start, so that a
        # wrong URL or key shows at once.
        goes_ahead, self._run_is_new = self._run_is_new, False
        try:
            stop = await player.play() if goes_ahead else None
            verdict = await validation
        finally:
            validation.cancel()
        if verdict.status == "task_error":
            stop = Stop("task_error", one_line(verdict.cause))
        return player.record(stop or await player.play())

    def _store(self, task: Task, episode: StoredEpisode) -> None:
        self._run.add_task(task)
        self._run.put(episode)

    def _tell_why_unmeasured(self, episode: StoredEpisode) -> None:
        ours = episode.stop_reason in NOT_THE_MODELS_FAULT
        cause, why = (
            (episode.stop_reason, episode.detail) if ours else ("not_run", "this machine can't run its kernels")
        )
        self._shared.notices.once(cause, f"{one_line(episode.id)} is unmeasured. {cause}: {why}")
