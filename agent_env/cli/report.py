"""`agent-env report`."""

import json
import sys
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agent_env.cli import common
from agent_env.formulas import DEFAULT
from agent_env.reports.building import Reporter, report_run
from agent_env.reports.following import EVERY_S, follow_runs
from agent_env.reports.records import Axis, Report
from agent_env.reports.terminal import print_progress, print_report

PIPE_COLUMNS = 120


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN", help="Several stand side by side.", readable=False)],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page, with every episode.", readable=False)
    ] = None,
    reward: common.OtherRewardOption = DEFAULT,
    k: Annotated[list[int] | None, typer.Option(help="For pass@k. May be repeated.")] = None,
    p: Annotated[list[float] | None, typer.Option(help="For fast_p. May be repeated. By default 1, 1.2 and 2.")] = None,
    texts_per_task: Annotated[
        int | None, typer.Option(help="For a smaller page, keep the text of only so many episodes of each task.")
    ] = None,
    all_tasks: Annotated[bool, typer.Option("--all-tasks", help="List every task in the terminal.")] = False,
    by: Annotated[
        Axis | None, typer.Option(help="What the curves follow. By default the step, if there is one.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep the curves, the warnings and the page current, until Ctrl-C.")
    ] = False,
    every: Annotated[
        float, typer.Option(metavar="SECONDS", help="How often --follow looks for new episodes.")
    ] = EVERY_S,
    as_json: common.JsonOption = False,
) -> None:
    """Show what happened in a run."""
    console = Console(width=None if sys.stdout.isatty() else PIPE_COLUMNS)
    if follow:
        for figures in follow_runs(partial(Reporter, runs, html, reward, k or (), p or (), texts_per_task, by), every):
            _show_latest(figures, console, as_json)
        return
    with Console(stderr=True).status("Reading"):
        figures = report_run(runs, html=html, reward=reward, k=k or (), p=p or (), texts_per_task=texts_per_task, by=by)
    if as_json:
        common.print_json(figures.model_dump())
    else:
        print_report(figures, console, all_tasks)
    if html:
        typer.echo(f"Wrote {html} ({html.stat().st_size / 1e6:,.1f} MB).", err=True)


def _show_latest(figures: Report, console: Console, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(figures.model_dump()))
        return
    console.clear()
    print_progress(figures, console)
    typer.echo(f"\nAs of {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC. Ctrl-C stops.\n")
