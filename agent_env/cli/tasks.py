"""`agent-env tasks`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_env.cli import common
from agent_env.cli.task_choice import TaskChoice, takes_task_options
from agent_env.env import settings_of
from agent_env.tasks.catalog import load_task

app = typer.Typer(help="List, show and validate tasks.", no_args_is_help=True)
FOLDER_HELP = "A folder or table of tasks, such as a KernelBench checkout. By default the built-in tasks."


@app.command("list")
@takes_task_options
def list_(
    choice: TaskChoice,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help=FOLDER_HELP)] = None,
    as_json: common.JsonOption = False,
) -> None:
    """List tasks with their domain, split, difficulty and labels."""
    tasks = choice.tasks(folder)
    if as_json:
        common.print_json([{**task.model_dump(exclude={"source"}), "sha256": task.sha256} for task in tasks])
        return
    rows = [(task.domain, task.id, task.split or "", task.difficulty or "", ", ".join(task.labels)) for task in tasks]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@app.command()
def show(task: common.TaskArgument, as_json: common.JsonOption = False) -> None:
    """Print a task's source, as the model sees it."""
    loaded = load_task(task)
    if as_json:
        common.print_json({**loaded.model_dump(), "sha256": loaded.sha256})
    else:
        typer.echo(loaded.source.rstrip("\n"))


@app.command()
@common.takes_scoring_options
@takes_task_options
def validate(
    scoring: common.Scoring,
    choice: TaskChoice,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help=f"{FOLDER_HELP} One file will do too.")] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Check that tasks are fit to be scored, and say why one is not. Exits with 4 if any is unfit."""
    verdicts = []
    with scoring.open_env() as env:
        # A wrong folder or filter is reported before a worker is started.
        tasks = choice.tasks(folder, device := settings_of(env).scoring.device)
        if not device and not env.machine().gpu:
            tasks = choice.tasks(folder, "cpu")
        for task in tasks:
            verdicts.append(verdict := env.validate(task))
            reason = " ".join(verdict.cause.split())
            typer.echo(
                f"{task.id}: {f'unfit: {reason}' if verdict.status == 'task_error' else verdict.feedback}", err=as_json
            )
    if as_json:
        common.print_json([verdict.model_dump(mode="json") for verdict in verdicts])
    else:
        typer.echo(f"{sum(verdict.status == 'correct' for verdict in verdicts)} of {len(verdicts)} are fit.")
    raise typer.Exit(max(common.exit_code(verdict.status) for verdict in verdicts))
