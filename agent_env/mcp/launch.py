"""Serves one episode on standard input and output, into a run folder."""

import asyncio
import logging
from pathlib import Path

from agent_env.env import KernelEnv, settings_of, target_of
from agent_env.episode import Episode, validate_task_of
from agent_env.errors import AgentEnvError
from agent_env.mcp.recorder import EpisodeRecorder
from agent_env.mcp.server import EpisodeServer
from agent_env.records import Task
from agent_env.runs.folder import RunWriter

log = logging.getLogger("agent_env")


def serve_episode(env: KernelEnv, task: Task, out: Path, model: str | None) -> None:
    """Raises at the end what kept a call from being scored."""
    episode, settings = env.reset(task), settings_of(env)
    config = settings.for_a_run() | {"device": target_of(env)}
    with RunWriter(out, "mcp", config, settings.formula, settings.judge_rules) as run:
        try:
            server = EpisodeServer(EpisodeRecorder(episode, run, model, settings.rules.pay))
            asyncio.run(_serve(server, episode))
        finally:
            if not len(run):
                run.discard()
    if server.failure:
        raise server.failure


async def _serve(server: EpisodeServer, episode: Episode) -> None:
    warming = asyncio.create_task(_warm_up(episode))
    await server.serve()
    warming.cancel()


async def _warm_up(episode: Episode) -> None:
    """Starts the worker and times the reference while the agent reads and thinks."""
    try:
        if (verdict := await validate_task_of(episode)).status == "task_error":
            log.warning("%s", verdict.feedback)
    except AgentEnvError as error:
        log.warning("Nothing can be scored: %s", error)
