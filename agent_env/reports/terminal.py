"""A report for the terminal."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from agent_env.formulas import DEFAULT
from agent_env.quoting import printable
from agent_env.reports.charts import Dot, charts_of
from agent_env.reports.histograms import on_one_axis
from agent_env.reports.records import Report, RunReport, TaskFigures
from agent_env.reports.tables import Runs, Table, TableCell, TaskRow, tables, task_rows
from agent_env.reports.warnings import with_episodes
from agent_env.reports.wording import points, times
from agent_env.tools.units import format_time

LEADING = ("counts", "change", "funnel", "rates", "means")
PLOT_ROWS, BAR_CELLS, SHOWN_TASKS = 12, 36, 50
SHOWN_EXAMPLES = 3
LEVELS, ASCII_LEVELS = "▁▂▃▄▅▆▇█", "_.-=+*#"
LEAST_CELLS, BESIDE_A_CURVE = 10, 54
Part = tuple[str, str, RenderableType]


def print_report(report: Report, console: Console, all_tasks: bool = False) -> None:
    runs, figures = report.runs, tables(report)
    parts = [
        *_curves(runs, console),
        *(_figures(figures[name], runs) for name in LEADING if name in figures),
        *_plot(runs, "#" if console.options.ascii_only else "█"),
        *(_errors(run, runs) for run in runs if run.errors),
        *_tasks(runs, all_tasks),
        *(_largest(run, runs) for run in runs if run.largest_speedups),
        *(_figures(table, runs) for name, table in figures.items() if name not in LEADING),
    ]
    _print(report, parts, console)


def print_progress(report: Report, console: Console) -> None:
    """What changes while a run is written, on about one screen."""
    runs, figures = report.runs, tables(report)
    shown = ("counts",) if any(run.curve for run in runs) else ("counts", "rates", "means")
    _print(
        report,
        [*_curves(runs, console), *(_figures(figures[name], runs) for name in shown if name in figures)],
        console,
    )


def _print(report: Report, parts: Iterable[Part], console: Console) -> None:
    with console.capture() as captured:
        console.print(_text(f"Report on {', '.join(run.name for run in report.runs)}", "bold"))
        if report.reward_formula != DEFAULT:
            console.print(_text(f"Rewards are by the formula {report.reward_formula}."))
        for warning, _, leads in with_episodes(report):
            console.print(_text(f"Warning: {warning}", "yellow"))
            if leads:
                console.print(_text(f"  See {', '.join(leads.examples[:SHOWN_EXAMPLES])}", "dim"))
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


def _curves(runs: Runs, console: Console) -> Iterator[Part]:
    if not (charts := charts_of(runs)):
        return
    levels = ASCII_LEVELS if console.options.ascii_only else LEVELS
    named = len(runs) > 1
    cells = min(charts.spans, max(LEAST_CELLS, console.width - BESIDE_A_CURVE - named * max(map(len, _names(runs)))))
    kinds = (("", charts.figures), ("Status ", charts.statuses), ("Calls of ", charts.tools))
    rows: list[list[str | Text]] = [
        [
            (prefix + chart.title) * (number == min(chart.lines)),
            *[runs[number].name] * named,
            dots[0].value,
            Text(_sparkline(dots, cells, levels), "cyan"),
            dots[-1].value,
        ]
        for prefix, kind in kinds
        for chart in kind
        for number, dots in chart.lines.items()
    ]
    grid = _grid(["", *["Run"] * named, "First", "", "Last"], rows, numbers=[1 + named, 3 + named])
    yield charts.title, f"From {charts.left} to {charts.right}. {charts.note}", grid


def _sparkline(dots: list[Dot], cells: int, levels: str) -> str:
    heights: list[list[float]] = [[] for _ in range(cells)]
    for dot in dots:
        heights[round(dot.x * (cells - 1))].append(dot.y)
    return "".join(levels[round(fmean(each) * (len(levels) - 1))] if each else " " for each in heights)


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

    def change(row: TaskRow, at: int) -> str:
        return f"{points(row.change[0])} points" if row.change and at == len(runs) - 1 else ""

    if not (tasks := task_rows(runs)):
        return
    tasks.sort(key=_size_of_change, reverse=True)
    shown = tasks if every else tasks[:SHOWN_TASKS]
    # A line for each run, since columns for each would not fit.
    named = len(runs) > 1
    rows = [
        [row.label if at == 0 else "", *[run.name] * named, *written(task), *[change(row, at)] * named]
        for row in shown
        for at, (run, task) in enumerate(zip(runs, row.runs, strict=True))
    ]
    headers = ["Task", *["Run"] * named, "Episodes", "Correct", "Median", "Best", *["Change"] * named]
    note = f"The first {len(shown)} of {len(tasks):,}: --all-tasks shows the rest." if len(shown) < len(tasks) else ""
    yield (
        "Tasks",
        ("The largest change first. " * named + note).strip(),
        _grid(headers, rows, numbers=range(1 + named, len(headers))),
    )


def _size_of_change(row: TaskRow) -> tuple[float, ...]:
    return tuple(abs(each or 0) for each in row.change or ())


def _largest(run: RunReport, runs: Runs) -> Part:
    rows = [
        [times(each.speedup), format_time(each.kernel_us), each.task_id, each.episode_id]
        for each in run.largest_speedups
    ]
    return _of("Largest speedups", run, runs), "", _grid(["Speedup", "A call", "Task", "Episode"], rows, numbers=[0, 1])
