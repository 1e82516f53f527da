"""`agent-env extract`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_env.winners.extracting import extract_kernel


def extract(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.", readable=False)],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder.", readable=False)],
    task: Annotated[str | None, typer.Option(help="Take this task's best kernel.")] = None,
    episode: Annotated[str | None, typer.Option(help="Take this episode's best kernel.")] = None,
) -> None:
    """Write a kernel out as a file that runs with plain PyTorch, with its test and its benchmark."""
    file = extract_kernel(run, out, task=task, episode=episode)
    typer.echo(f"Wrote {file}, with test_kernel.py and benchmark.py beside it.")
    typer.echo("A model wrote the kernel, and those scripts run it with no sandbox. Read it first.", err=True)
