"""`agent-env score`."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agent_env.cli import common
from agent_env.formulas import DEFAULT
from agent_env.tasks.catalog import load_task, read_source


@common.takes_scoring_options
def score(
    scoring: common.Scoring,
    task: common.TaskArgument,
    file: Annotated[Path, typer.Argument(help="A Python file that defines ModelNew.", readable=False)],
    reward: common.RewardOption = DEFAULT,
    as_json: common.JsonOption = False,
) -> None:
    """Score one submission.

    Exits with 0 if it is correct, 1 if it is at fault, 2 for bad input, 3 if this machine couldn't measure it, and 4
    if the task is unfit.
    """
    loaded, code = load_task(task), read_source(file)
    with scoring.open_env(reward=reward) as env:
        with _saying("Asking the server" if scoring.server else "Starting the sandbox"):
            env.machine()
        with _saying("Building, checking and timing"):
            verdict = env.score(loaded, code)
    if as_json:
        common.print_json(verdict.model_dump(mode="json"))
    else:
        typer.echo(verdict.feedback)
        if verdict.reward is not None:
            typer.echo(f"Reward: {verdict.reward:.3f}")
        if verdict.cached:
            how = "start the server with" if scoring.server else "add"
            typer.echo(f"From the cache. To measure it again, {how} --reuse builds.", err=True)
    raise typer.Exit(common.exit_code(verdict.status))


def _saying(step: str) -> AbstractContextManager[object]:
    return Console(stderr=True).status(step) if sys.stderr.isatty() else nullcontext()
