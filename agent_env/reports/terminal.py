"""A report for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from agent_env.quoting import printable
from agent_env.reports.histograms import on_one_axis
from agent_env.reports.records import Report, RunReport, TaskFigures
from agent_env.reports.tables import Runs, Table, TableCell, tables, task_rows, times
from agent_env.tools.units import format_time

LEADING = ("counts", "funnel", "rates", "means")
PLOT_ROWS, BAR_CELLS, SHOWN_TASKS = 12, 36, 50
Part = tuple[str, str, RenderableType]


def print_report(report: Report, console: Console, all_tasks: bool = False) -> None:
    runs, figures = report.runs, tables(report.runs)
    console.print(_text(f"Report on {', '.join(run.name for run in runs)}", "bold"))
    for warning in report.warnings:
        console.print(_text(f"Warning: {warning}", "yellow"))
    parts = [
        *(_figures(figures[name], runs) for name in LEADING if name in figures),
        *_plot(runs, "#" if console.options.ascii_only else "█"),
        *(_errors(run, runs) for run in runs if run.errors),
        *_tasks(runs, all_tasks),
        *(_largest(run, runs) for run in runs if run.largest_speedups),
        *(_figures(table, runs) for name, table in figures.items() if name not in LEADING),
    ]
    with console.capture() as captured:
        for title, note, grid in parts:
            console.print(Text.assemble("\n", _text(title, "bold"), _text(f"  {note}" if note else "", "dim")), grid)
    text = captured.get().replace("\N{MULTIPLICATION SIGN}", "x")
    console.file.write(text.encode(console.encoding, "replace").decode(console.encoding))


def _text(text: str, style: str = "") -> Text:
    """Never markup, and never a character that a terminal would obey."""
    return Text(printable(text), style)


def _grid(headers: Sequence[str], rows: Iterable[Sequence[str | Text]], numbers: Sequence[int] = ()) -> Grid:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(headers), header_style="dim")
    for at, header in enumerate(headers):
        grid.add_column(_text(header), justify="right" if at in numbers else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else _text(cell) for cell in row))
    return grid


def _names(runs: Runs) -> list[str]:
    return [run.name if len(runs) > 1 else "" for run in runs]


def _of(title: str, run: RunReport, runs: Runs) -> str:
    return f"{title} of {run.name}" if len(runs) > 1 else title


def _figures(table: Table, runs: Runs) -> Part:
    def written(cell: TableCell | None) -> Text:
        return Text.assemble(_text(cell.text), _text(f"  {cell.aside}".rstrip(), "dim")) if cell else Text("-", "dim")

    rows = [[_text("  " * row.detail + row.label), *map(written, row.cells)] for row in table.rows]
    return table.title, table.note, _grid(["", *_names(runs)], rows)


def _plot(runs: Runs, block: str) -> Iterator[Part]:
    if not (columns := on_one_axis(runs, PLOT_ROWS)):
        return
    tallest = [max(1, *(each.episodes for each in column)) for column in columns]
    cells = max(4, BAR_CELLS // len(runs))
    rows: list[list[str | Text]] = [
        [
            f"{times(bins[0].above)} to {times(bins[0].up_to)}",
            *(
                Text.assemble(
                    (block * -(-cells * each.episodes // most), "cyan" if each.above >= 1 else "dim"),
                    f" {each.episodes:,}" if each.episodes else "",
                )
                for each, most in zip(bins, tallest, strict=True)
            ),
        ]
        for bins in zip(*columns, strict=True)
    ]
    filled = [at for at, bins in enumerate(zip(*columns, strict=True)) if any(each.episodes for each in bins)]
    rows = rows[filled[0] : filled[-1] + 1]
    rows.append(["Median", *(times(run.speedups.p50) if run.speedups else "-" for run in runs)])
    yield "Speedups", "Of correct episodes.", _grid(["", *_names(runs)], rows, numbers=[0])


def _errors(run: RunReport, runs: Runs) -> Part:
    rows = [[f"{error.submissions:,}", error.status, error.message] for error in run.errors]
    return _of("Commonest errors", run, runs), "", _grid(["", "", ""], rows, numbers=[0])


def _tasks(runs: Runs, every: bool) -> Iterator[Part]:
    def written(task: TaskFigures | None) -> list[str]:
        if not task:
            return ["-"] * 4
        speedups = [times(each) if each else "-" for each in (task.median_speedup, task.best_speedup)]
        return [f"{task.episodes:,}", f"{task.correct:,}/{task.scored:,}" if task.scored else "-", *speedups]

    if not (tasks := task_rows(runs)):
        return
    shown = tasks if every else tasks[:SHOWN_TASKS]
    # A line for each run, since columns for each would not fit.
    named = len(runs) > 1
    rows = [
        [row.label if at == 0 else "", *[run.name] * named, *written(task)]
        for row in shown
        for at, (run, task) in enumerate(zip(runs, row.runs, strict=True))
    ]
    headers = ["Task", *["Run"] * named, "Episodes", "Correct", "Median", "Best"]
    note = f"The first {len(shown)} of {len(tasks):,}: --all-tasks shows the rest." if len(shown) < len(tasks) else ""
    yield "Tasks", note, _grid(headers, rows, numbers=range(1 + named, len(headers)))


def _largest(run: RunReport, runs: Runs) -> Part:
    rows = [
        [times(each.speedup), format_time(each.kernel_us), each.task_id, each.episode_id]
        for each in run.largest_speedups
    ]
    return _of("Largest speedups", run, runs), "", _grid(["Speedup", "A call", "Task", "Episode"], rows, numbers=[0, 1])
