"""`agent-env recheck`."""

from pathlib import Path
from typing import Annotated

import typer

from agent_env.cli import common
from agent_env.quoting import printable
from agent_env.winners.rechecking import REPEATS, TOP, Recheck, recheck_run


@common.takes_scoring_options
def recheck(
    scoring: common.Scoring,
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.", readable=False)],
    tasks: Annotated[
        list[str] | None, typer.Option("--task", help="Only this id or glob pattern. May be repeated.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many kernels in all.")] = TOP,
    per_task: Annotated[int, typer.Option(min=1, help="How many of them may be for one task.")] = 1,
    repeats: Annotated[int, typer.Option(min=1, help="How many verdicts each gets.")] = REPEATS,
    sanitizer: Annotated[bool, typer.Option(help="Run GPU kernels under compute-sanitizer too.")] = True,
    as_json: common.JsonOption = False,
) -> None:
    """Score a run's best kernels again, with new seeds, more calls and the sanitizer, and say which hold.

    The target, the baseline, TF32 and the limits are by default the run's. Exits with 0 if all hold, 1 if one fails or
    is slower, and 3 if one could not be measured or the sanitizer could not check it.
    """
    found = recheck_run(
        run,
        tasks=tasks or (),
        top=top,
        per_task=per_task,
        repeats=repeats,
        sanitizer=sanitizer,
        **scoring.env_options(),
    )
    if as_json:
        common.print_json(found.model_dump())
    else:
        _summarise(found)
    results = {kernel.result for kernel in found.kernels}
    if results & {"fails", "slower"}:
        raise typer.Exit(common.Exit.SUBMISSION)
    raise typer.Exit(common.Exit.MACHINE if "unmeasured" in results else common.Exit.OK)


def _summarise(found: Recheck) -> None:
    for each in found.kernels:
        speeds = f"Speedup {each.claimed_speedup:,.2f}x in the run"
        if each.speedup:
            speeds += f", now {each.speedup:,.2f}x ({min(each.speedups):,.2f} to {max(each.speedups):,.2f})"
        lines = [
            f"{each.result:11}{each.task_id}: episode {each.episode_id}, submission {each.submission + 1}",
            f"{speeds}. Calls checked: {each.calls_checked:,}.",
            each.reason,
        ]
        typer.echo(f"\n{'':11}".join(map(printable, filter(None, lines))))
    held = sum(each.result == "holds" for each in found.kernels)
    typer.echo(f"Kernels that hold: {held} of {len(found.kernels)}. Verdicts for each: {found.repeats}.")
