"""A report as one HTML file that loads nothing else.

The figures are plain markup. Episodes follow them in compressed packs, each opened only when a reader asks for one of
its episodes, so the page's speed hardly depends on how much the models wrote.
"""

import base64
import gzip
import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import IO, Any

import jinja2

from agent_env.records import Task
from agent_env.reports.episode_metrics import EpisodeMetrics
from agent_env.reports.episode_views import episode_view
from agent_env.reports.histograms import on_one_axis
from agent_env.reports.records import Bin, Report
from agent_env.reports.tables import percent, tables, task_rows, times
from agent_env.tools.units import format_time

PACK_CHARS = 1 << 20
LEAST_BINS, MOST_BINS, PLOT_TICKS = 24, 56, 7
NAMES = {"task_id", "task_sha256"}
PACK_EPISODES = 500
TaskKey = tuple[str | None, str | None]


@dataclass(frozen=True)
class Plot:
    columns: list[list[Bin]]
    ticks: list[float]

    def place(self, speedup: float) -> float:
        """Along the axis, in percent."""
        bins = self.columns[0]
        return round(100 * math.log(speedup / bins[0].above) / math.log(bins[-1].up_to / bins[0].above), 3)


class Page:
    def __init__(self, packs: IO[str], texts_per_task: int | None) -> None:
        """`packs` is an empty scratch file."""
        self._packs, self._texts_per_task = packs, texts_per_task
        self._index: list[tuple[TaskKey, list[Any]]] = []
        self._kept: Counter[tuple[int, TaskKey]] = Counter()
        self._packed, self._chars = 0, 0
        self._views: list[dict[str, Any]] = []
        self._texts: dict[str, int] = {}

    def add(self, run: int, metrics: EpisodeMetrics, task: Task | None) -> None:
        episode, where = metrics.episode, None
        key = episode.task_id, episode.task_sha256
        if self._texts_per_task is None or self._kept[run, key] < self._texts_per_task:
            self._kept[run, key] += 1
            where = self._pack(episode_view(episode, task))
        figures = [None if value is None else float(f"{value:.6g}") for value in (metrics.speedup, metrics.reward)]
        entry = [run, episode.id, episode.outcome, metrics.result, *figures, len(episode.submissions), where]
        self._index.append((key, entry))

    def write(self, report: Report, file: Path) -> None:
        self._close_pack()
        self._packs.seek(0)
        tasks = task_rows(report.runs)
        numbers = {row.key: number for number, row in enumerate(tasks)}
        data = {
            "runs": [run.name for run in report.runs],
            "tasks": [
                {"label": row.label, "runs": [each and each.model_dump(exclude=NAMES) for each in row.runs]}
                for row in tasks
            ],
            "episodes": [[numbers[key], *entry] for key, entry in self._index],
        }
        script, style = (_asset(name) for name in ("page.js", "page.css"))
        pieces = _template().generate(
            report=report,
            runs=report.runs,
            tables=tables(report.runs),
            plot=_plot(report),
            data=data,
            script=script,
            script_sha256=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            style=style,
            packs=self._packs,
        )
        # A model's text may hold half of a surrogate pair.
        with file.open("w", encoding="utf-8", errors="replace", newline="") as stream:
            stream.writelines(pieces)

    def _pack(self, view: dict[str, Any]) -> tuple[int, int]:
        """A text goes into a pack once, since a prompt recurs further apart than gzip looks back."""
        for block in view["blocks"]:
            if block["text"] not in self._texts:
                self._chars += len(block["text"])
            block["text"] = self._texts.setdefault(block["text"], len(self._texts))
        where = self._packed, len(self._views)
        self._views.append(view)
        if self._chars > PACK_CHARS or len(self._views) >= PACK_EPISODES:
            self._close_pack()
        return where

    def _close_pack(self) -> None:
        if self._views:
            content = json.dumps({"texts": list(self._texts), "episodes": self._views}, separators=(",", ":"))
            self._packs.write(base64.b64encode(gzip.compress(content.encode(), 6, mtime=0)).decode() + "\n")
            self._packed, self._chars, self._views, self._texts = self._packed + 1, 0, [], {}


def _plot(report: Report) -> Plot | None:
    # Narrow bins of few episodes would show only chance.
    bins = 2 * math.isqrt(max(run.funnel.correct for run in report.runs))
    if not (columns := on_one_axis(report.runs, min(MOST_BINS, max(LEAST_BINS, bins)))):
        return None
    least, most = columns[0][0].above, columns[0][-1].up_to
    return Plot(columns, next(ticks for ticks in _tick_choices(least, most) if len(ticks) <= PLOT_TICKS))


def _tick_choices(least: float, most: float) -> Iterator[list[float]]:
    """Round numbers, ever fewer, with 1 always among them."""
    decades = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    for multiples, stride in [((1, 2, 5), 1), ((1, 3), 1), *(((1,), n) for n in range(1, len(decades) + 1))]:
        ticks = [multiple * 10.0**decade for decade in decades if decade % stride == 0 for multiple in multiples]
        yield [tick for tick in ticks if least <= tick <= most]


def _asset(name: str) -> str:
    return (files("agent_env.reports") / "templates" / name).read_text(encoding="utf-8")


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("agent_env.reports")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"times": times, "percent": percent, "call_time": format_time, "commas": "{:,}".format}
    templates.filters["pretty"] = partial(json.dumps, indent=2, ensure_ascii=False)
    templates.policies["json.dumps_kwargs"] = {}
    return templates.get_template("page.html.j2")
