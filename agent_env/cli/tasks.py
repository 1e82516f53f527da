"""`agent-env tasks`."""

import pkgutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_env.capture.task import capture_task
from agent_env.cli import common
from agent_env.cli.task_choice import TaskChoice, takes_task_options
from agent_env.env import settings_of
from agent_env.errors import InputError
from agent_env.generation.generator import Generator
from agent_env.progress import show_progress
from agent_env.quoting import printable
from agent_env.records import Status, Task
from agent_env.tasks.cards import TaskFamily
from agent_env.tasks.catalog import list_tasks, load_task, task_families
from agent_env.tasks.selection import Filters, as_rows, select_tasks
from agent_env.tasks.table_writer import check_new_table, write_table
from agent_env.tensor_file import SUFFIX
from agent_env.validation.causes import kind_of_cause
from agent_env.validation.running import FINAL, validate_all

app = typer.Typer(help="List, show, generate, capture and validate tasks.", no_args_is_help=True)
FOLDER_HELP = "A folder or table of tasks, such as a KernelBench checkout. By default the built-in tasks."
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace the file that --out names.")]


@app.command("list")
@takes_task_options
def list_(
    choice: TaskChoice,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help=FOLDER_HELP)] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write them to a new table.")] = None,
    overwrite: OverwriteOption = False,
    as_json: common.JsonOption = False,
) -> None:
    """List tasks with their domain, split, difficulty and labels."""
    if out:
        check_new_table(out, overwrite)
    tasks = choice.among(known := task_families(folder), built_in=folder is None)
    if out:
        write_table(out, as_rows(tasks, known))
    if as_json:
        common.print_json([{**task.model_dump(exclude={"source"}), "sha256": task.sha256} for task in tasks])
        return
    rows = [(task.domain, task.id, task.split or "", task.difficulty or "", ", ".join(task.labels)) for task in tasks]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    typer.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


@app.command()
def show(
    task: common.TaskArgument,
    tasks: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder or table that has this id.")] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Print a task's source, as the model sees it."""
    loaded = select_tasks(task_families(tasks), [task], "default", Filters())[0] if tasks else load_task(task)
    if as_json:
        common.print_json({**loaded.model_dump(), "sha256": loaded.sha256})
    else:
        typer.echo(loaded.source.rstrip("\n"))


@app.command()
def generate(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new table: .jsonl or .parquet.")],
    count: Annotated[int, typer.Option(min=1, help="How many tasks to write.")] = 1000,
    seed: Annotated[int, typer.Option(help="The same seed and release give the same tasks.")] = 0,
    unlike: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Write no near copy of a task in this folder or table. Can be repeated."),
    ] = None,
    overwrite: OverwriteOption = False,
    as_json: common.JsonOption = False,
) -> None:
    """Write a table of new tasks, composed of the steps of real models. It needs no model, GPU or network."""
    check_new_table(out, overwrite)
    generator, splits = Generator(seed, [task for each in unlike or () for task in list_tasks(each)]), Counter[object]()

    def rows() -> Iterator[TaskFamily]:
        line = "Generated {done:,} of {total:,} tasks."
        with show_progress(count, line) as update:
            for done, (row, _) in enumerate(islice(generator, count), 1):
                splits[row.task.split] += 1
                update(done, "Generating tasks")
                yield row

    write_table(out, rows())
    if as_json:
        counts = {"train": splits["train"], "test": splits["test"], "near_copies": generator.near_copies}
        common.print_json({"out": str(out), **counts})
        return
    dropped = f" {generator.near_copies:,} near copies were replaced." if unlike else ""
    typer.echo(f"Wrote {splits['train']:,} train and {splits['test']:,} test tasks to {out}.{dropped}")


@app.command()
def capture(
    function: Annotated[
        str, typer.Argument(metavar="MODULE:FUNCTION", help="It returns (model, args), or (model, args, kwargs).")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new task: a .py file.")],
    weights: Annotated[
        bool,
        typer.Option("--weights", help="Score with the model's own weights, kept in a safetensors file beside it."),
    ] = False,
    recorded: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FUNCTION",
            help="It gives pairs of (args, kwargs), which that file keeps as recorded inputs.",
        ),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a task of your own torch.nn.Module. The function runs here, and the task imports only torch."""
    if out.suffix != ".py" or (out.exists() and not overwrite):
        raise InputError(f"{out} must be a new file that ends in .py. To replace one, pass --overwrite.")
    tensor_file = out.with_suffix(SUFFIX) if weights or recorded else None
    if tensor_file and tensor_file.exists() and not overwrite:
        raise InputError(f"{tensor_file} exists. Name another task, or pass --overwrite.")
    with _calling(function):
        found = pkgutil.resolve_name(function)()
    if not isinstance(found, tuple) or len(found) not in (2, 3):
        raise InputError(f"{function} must return (model, args), or (model, args, kwargs)")
    calls = _calls_from(recorded) if recorded else None
    task = capture_task(*found, tensor_file=tensor_file, weights=weights, recorded=calls)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(task.source, encoding="utf-8")
    except OSError as error:
        raise InputError(f"can't write {out}: {error.strerror}") from error
    typer.echo(
        f"Wrote {out}{f' and {tensor_file}' * bool(tensor_file)}. Check it with `agent-env tasks validate {out}`."
    )


@contextmanager
def _calling(function: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's code can raise anything
        hint = " Is its folder on PYTHONPATH?" * isinstance(error, ModuleNotFoundError)
        raise InputError(f"can't call {function}: {type(error).__name__}: {error}.{hint}") from error


def _calls_from(function: str) -> Iterator[Any]:
    with _calling(function):
        yield from pkgutil.resolve_name(function)()


@app.command()
@common.takes_scoring_options
@takes_task_options
def validate(
    scoring: common.Scoring,
    choice: TaskChoice,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help=f"{FOLDER_HELP} One file will do too.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the fit tasks to a new table.")] = None,
    results: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Keep each verdict here, and resume from it. With --out it is OUT.results.jsonl."
        ),
    ] = None,
    overwrite: OverwriteOption = False,
    as_json: common.JsonOption = False,
) -> None:
    """Check that tasks are fit to be scored, and say why one is not. Exits with 4 if any is unfit.

    With --baseline it also times that baseline, and stores it for later runs.
    """
    if out:
        check_new_table(out, overwrite)
        results = results or out.with_name(f"{out.name}.results.jsonl")
        if results.resolve() == out.resolve():
            raise InputError("--out and --results must name different files")
    statuses, causes, documents = dict[str, Status](), Counter[str](), dict[str, object]()
    with scoring.open_env() as env:
        # A wrong folder or filter is reported before a worker is started.
        known, device = task_families(folder), settings_of(env).scoring.device
        tasks = choice.among(known, device, built_in=folder is None)
        if not device and not env.machine().gpu:
            tasks = choice.among(known, "cpu", built_in=folder is None)
        line = "Validated {done:,} of {total:,} tasks. {note}"
        with show_progress(len(tasks), line) as update:
            for verdict in validate_all(env, tasks, results, time_baseline=bool(scoring.baseline)):
                statuses[verdict.task_id] = verdict.status
                causes.update([kind_of_cause(verdict)] if verdict.status != "correct" else [])
                documents |= {verdict.task_id: verdict.model_dump(mode="json")} if as_json else {}
                said = f"unfit: {verdict.cause}" if verdict.status == "task_error" else verdict.feedback
                text = printable(" ".join(f"{verdict.task_id}: {said}".split()))
                # Not `echo`, which would write past the progress bar.
                print(text, file=sys.stderr if as_json else sys.stdout, flush=True)
                update(len(statuses), f"{causes.total():,} are not fit.")
    if as_json:
        common.print_json([documents[task.id] for task in tasks])
    for cause, count in causes.most_common():
        typer.echo(printable(f"{count:>7,}  {cause}"), err=True)
    typer.echo(f"{len(tasks) - causes.total()} of {len(tasks)} are fit.", err=as_json)
    if out:
        typer.echo(_write_the_fit(out, tasks, statuses, known), err=as_json)
    raise typer.Exit(max(map(common.exit_code, statuses.values())))


def _write_the_fit(out: Path, tasks: list[Task], statuses: dict[str, Status], known: list[TaskFamily]) -> str:
    """A task is left out if any size that was checked is not fit. Gives what to tell the user."""
    if unchecked := sum(status not in FINAL for status in statuses.values()):
        return f"{out} is not written, since {unchecked:,} tasks could not be checked. Run this again to try them."
    unfit = {row.task.id for row in as_rows((task for task in tasks if statuses[task.id] != "correct"), known)}
    if not (rows := [row for row in as_rows(tasks, known) if row.task.id not in unfit]):
        return f"{out} is not written, since it would be empty."
    write_table(out, rows)
    return f"Wrote {len(rows):,} tasks to {out}."
