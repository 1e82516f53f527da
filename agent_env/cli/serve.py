"""`agent-env serve`."""

from contextlib import nullcontext
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from agent_env.cli import common
from agent_env.cli.episode_options import PANEL as EPISODES
from agent_env.cli.episode_options import EpisodeOptions, takes_episode_options
from agent_env.cli.task_choice import PANEL as TASKS
from agent_env.cli.task_choice import TaskChoice, takes_task_options
from agent_env.env import settings_of, target_of
from agent_env.errors import InputError, SetupError
from agent_env.remote.access import TOKEN_VARIABLE, read_token
from agent_env.runs.recorder import RunRecorder
from agent_env.serving.options import Bounds
from agent_env.tasks.catalog import base_id, list_tasks

PORT, USUAL = 8750, Bounds()
EXTRA = ("fastapi", "prometheus_client", "uvicorn")
LOAD = "Load"


def _option(panel: str, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


@common.takes_scoring_options
@takes_task_options
@takes_episode_options
def serve(
    scoring: common.Scoring,
    choice: TaskChoice,
    rules: EpisodeOptions,
    host: Annotated[str, typer.Option(help=f"Any but loopback needs {TOKEN_VARIABLE}.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = PORT,
    no_token: Annotated[
        bool, typer.Option("--no-token", help=f"Ask clients for none, though {TOKEN_VARIABLE} is set for --server.")
    ] = False,
    tasks: Annotated[
        Path | None, _option(TASKS, "A folder or table to serve in place of the built-in tasks.", metavar="PATH")
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Keep every episode and verdict in this run folder.", readable=False),
    ] = None,
    queue: Annotated[int, _option(LOAD, "Submissions that may wait. Further ones get 429.")] = USUAL.queue,
    max_request_mb: Annotated[int, _option(LOAD, "A larger body gets 413.")] = USUAL.max_request_mb,
    drain_timeout: Annotated[
        float, _option(LOAD, "After SIGTERM, for the submissions that were taken.", metavar="SECONDS")
    ] = USUAL.drain_timeout,
    max_episodes: Annotated[int, _option(EPISODES, "Open at once. Further ones get 429.")] = USUAL.max_episodes,
    idle_timeout: Annotated[
        float, _option(EPISODES, "One with no call for this long is dropped.", metavar="SECONDS")
    ] = USUAL.idle_timeout,
) -> None:
    """Score and hold episodes over HTTP: for --server, NeMo Gym, verifiers, KernelGYM's trainers and your own."""
    if missing := [name for name in EXTRA if not find_spec(name)]:
        raise SetupError(f'serve needs {missing[0]}. Install the extra: pip install ".[serve]" in a clone.')
    from agent_env.serving.listening import listen
    from agent_env.serving.server import Server
    from agent_env.serving.service import Service

    bounds = _bounds(
        queue=queue,
        max_request_mb=max_request_mb,
        drain_timeout=drain_timeout,
        max_episodes=max_episodes,
        idle_timeout=idle_timeout,
    )
    token = None if no_token else read_token()
    with scoring.open_env(**asdict(rules)) as env:
        # Before listening, or a server that is told to use itself would wait for its own answer.
        listed = choice.tasks(tasks, settings_of(env).scoring.device)
        families = {base_id(task.id) for task in listed}
        other_sizes = [task for task in list_tasks(tasks, sizes="all") if base_id(task.id) in families]
        target_of(env)  # refuses a machine with no target, before there is a folder
        with (
            listen(host, port, token) as listener,
            RunRecorder(record, "serve", settings_of(env)) if record else nullcontext() as recorder,
        ):
            Server(Service(env, listed, bounds, other_sizes, recorder), token).run([listener])


def _bounds(**options: Any) -> Bounds:
    try:
        return Bounds(**options)
    except ValidationError as error:
        raise InputError(f"--{InputError.from_validation(error)}".replace("_", "-")) from None
