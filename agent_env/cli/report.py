"""`agent-env report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agent_env.cli import common
from agent_env.reports.building import report_run
from agent_env.reports.terminal import print_report

PIPE_COLUMNS = 120


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN", help="Several stand side by side.", readable=False)],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page, with every episode.", readable=False)
    ] = None,
    reward: Annotated[str, typer.Option(help="default, kevin, dr_kernel, or your module:function.")] = "default",
    k: Annotated[list[int] | None, typer.Option(help="For pass@k. May be repeated.")] = None,
    p: Annotated[list[float] | None, typer.Option(help="For fast_p. May be repeated. By default 1, 1.2 and 2.")] = None,
    texts_per_task: Annotated[
        int | None, typer.Option(help="For a smaller page, keep the text of only so many episodes of each task.")
    ] = None,
    all_tasks: Annotated[bool, typer.Option("--all-tasks", help="List every task in the terminal.")] = False,
    as_json: common.JsonOption = False,
) -> None:
    """Show what happened in a run."""
    with Console(stderr=True).status("Reading"):
        figures = report_run(runs, html=html, reward=reward, k=k or (), p=p or (), texts_per_task=texts_per_task)
    if as_json:
        common.print_json(figures.model_dump())
    else:
        print_report(figures, Console(width=None if sys.stdout.isatty() else PIPE_COLUMNS), all_tasks)
    if html:
        typer.echo(f"Wrote {html} ({html.stat().st_size / 1e6:,.1f} MB).", err=True)
