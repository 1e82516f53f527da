"""`agent-env mcp`."""

from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from agent_env.cli import common
from agent_env.cli.episode_options import EpisodeOptions, takes_episode_options
from agent_env.errors import SetupError
from agent_env.sandbox.host.gpus import visible_gpus
from agent_env.tasks.catalog import load_task


@common.takes_scoring_options
@takes_episode_options
def mcp(
    scoring: common.Scoring,
    rules: EpisodeOptions,
    task: common.TaskArgument,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder. Each start adds an episode to it.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", help="What reports and exports call the agent.")] = None,
) -> None:
    """Offer one episode to a coding agent, as an MCP server on standard input and output."""
    # Only version 2 has this module.
    if not (find_spec("mcp") and find_spec("mcp.server.mcpserver")):
        raise SetupError('mcp 2 or later is not installed. Install the extra: pip install ".[mcp]" in a clone.')
    from agent_env.mcp.launch import serve_episode

    loaded = load_task(task)
    # With no target named, the prompt would wait for a worker to start, and clients allow only seconds for that.
    if not (scoring.device or scoring.server) and visible_gpus():
        scoring = replace(scoring, device="cuda")
    with scoring.open_env(**asdict(rules)) as env:
        serve_episode(env, loaded, out, model)
