"""`rollout`: starts or resumes a run."""

import asyncio
import os
from collections.abc import Iterable
from contextlib import aclosing

from anyio.from_thread import start_blocking_portal

from agent_env.env import KernelEnv, TaskName, target_of, with_reward
from agent_env.errors import AgentEnvError
from agent_env.formulas import DEFAULT, Reward
from agent_env.progress import show_progress
from agent_env.rollouts.agent_loop import RolloutContext
from agent_env.rollouts.client import ModelClient
from agent_env.rollouts.credentials import Credentials
from agent_env.rollouts.notices import Notices
from agent_env.rollouts.options import Endpoint, Policy
from agent_env.rollouts.plan import Plan, is_worth_redoing
from agent_env.rollouts.scheduler import Scheduler
from agent_env.rollouts.sdk import Sdk
from agent_env.rollouts.summary import RolloutStats, RolloutSummary
from agent_env.runs.folder import RunWriter

REFRESH_S, LINE_EVERY_S = 0.25, 60.0


def rollout(
    env: KernelEnv,
    tasks: TaskName | Iterable[TaskName],
    *,
    endpoint: Endpoint,
    policy: Policy,
    out: str | os.PathLike[str],
    samples: int = 1,
    reward: Reward = DEFAULT,
    progress: bool = False,
) -> RolloutSummary:
    """Have a model play `samples` episodes of each task, into the run folder `out`. The same call resumes the run.

    Args:
        reward: A formula to pay by in place of `env`'s. The folder also holds the measurements, so it can be read with
            any other.
        progress: Show live counts on standard error.

    Raises `InputError` for a wrong option, URL or key, and `SetupError` if the scorer or the server keeps failing. The
    episodes that had ended are kept.
    """
    env = with_reward(env, reward)
    plan, credentials = Plan.of(env, tasks, samples, policy), Credentials(endpoint, policy.extra_body)
    stats, notices = RolloutStats(len(plan.tasks) * samples), Notices()
    config = plan.config(credentials)
    target_of(env)  # refuses a machine with no target, before there is a folder
    # After the config, so that a run which only compiled its kernels can be resumed where there is a GPU.
    plan = plan.on_the_machine_of(env)
    sdk = Sdk(endpoint, credentials)
    with RunWriter(out, "rollout", config, plan.settings.formula, plan.settings.judge_rules) as run:
        again, proven = _count_stored(run, env, stats)
        client = ModelClient(sdk, endpoint, plan.policy, credentials, notices, proven=proven)
        context = RolloutContext(plan.policy, plan.settings.rules, client, stats, notices)

        async def play() -> None:
            display = asyncio.create_task(_show_stats(stats)) if progress else None
            try:
                async with aclosing(sdk):
                    await Scheduler(env, plan, run, context, endpoint.concurrency).play(plan.to_play(again))
            finally:
                if display:
                    display.cancel()

        try:
            # An event loop on a thread of its own, so that this also works where one is running, as in a notebook.
            with start_blocking_portal() as portal:
                portal.call(play)
        except (AgentEnvError, KeyboardInterrupt):
            # Or the folder would refuse the very change that mends the error, such as the model's right name.
            if not (proven or client.replies or stats.summary().measured):
                run.discard()
            raise
    return stats.summary()


async def _show_stats(stats: RolloutStats) -> None:
    """Until it is cancelled."""
    line, kept = "{done}/{total} episodes: {note}", stats.summary().episodes
    with show_progress(stats.planned, line, first_line_s=0, line_every_s=LINE_EVERY_S, done=kept) as update:
        while True:
            update(stats.summary().episodes, stats.describe())
            await asyncio.sleep(REFRESH_S)


def _count_stored(run: RunWriter, env: KernelEnv, stats: RolloutStats) -> tuple[dict[str, bool], bool]:
    """For each stored episode whether to play it again, and whether the model has ever replied."""
    again, replied = {}, False
    for episode in run.episodes():
        replied |= bool(episode.turns)
        again[episode.id] = is_worth_redoing(episode, env)
        if not again[episode.id]:
            stats.add(episode, kept=True)
    return again, replied
