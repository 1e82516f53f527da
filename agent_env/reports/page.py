"""A report as one HTML file that loads nothing else.

The figures are plain markup. Episodes follow them in compressed packs, each opened only when a reader asks for one of
its episodes, so the page's speed hardly depends on how much the models wrote.
"""

import base64
import gzip
import hashlib
import json
import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import IO, Any

import jinja2

from agent_env.records import Task
from agent_env.reports.aggregation import Occurrences
from agent_env.reports.charts import charts_of
from agent_env.reports.episode_metrics import EpisodeMetrics
from agent_env.reports.episode_views import episode_view
from agent_env.reports.episode_warnings import EXAMPLES
from agent_env.reports.histograms import on_one_axis
from agent_env.reports.records import Bin, CommonError, EpisodeWarning, Report
from agent_env.reports.tables import tables, task_rows
from agent_env.reports.warnings import with_episodes
from agent_env.reports.wording import percent, times
from agent_env.runs.records import StoredEpisode
from agent_env.tools.units import format_time

PACK_CHARS = 1 << 20
LEAST_BINS, MOST_BINS, PLOT_TICKS = 24, 56, 7
UNSHOWN = {"task_id", "task_sha256", "geomean_speedup"}
PACK_EPISODES = 500
TaskKey = tuple[str | None, str | None]
EpisodeKey = tuple[int, str]


@dataclass(frozen=True)
class Plot:
    columns: list[list[Bin]]
    ticks: list[float]

    def place(self, speedup: float) -> float:
        """Along the axis, in percent."""
        bins = self.columns[0]
        return round(100 * math.log(speedup / bins[0].above) / math.log(bins[-1].up_to / bins[0].above), 3)


class Page:
    def __init__(self, file: Path, packs: IO[str], texts_per_task: int | None) -> None:
        """`packs` is an empty scratch file."""
        self._file, self._packs, self._texts_per_task = file, packs, texts_per_task
        self._index: dict[EpisodeKey, tuple[TaskKey, list[Any]]] = {}
        self._places: dict[EpisodeKey, tuple[int, int]] = {}
        self._kept: Counter[tuple[int, TaskKey]] = Counter()
        self._packed, self._chars = 0, 0
        self._views: list[dict[str, Any]] = []
        self._texts: dict[str, int] = {}

    def add(self, run: int, metrics: EpisodeMetrics, task_of: Callable[[StoredEpisode], Task | None]) -> None:
        episode = metrics.episode
        key = episode.task_id, episode.task_sha256
        if self._texts_per_task is None or self._kept[run, key] < self._texts_per_task:
            self._kept[run, key] += 1
            self.add_text(run, metrics, task_of(episode))
        figures = [None if value is None else float(f"{value:.6g}") for value in (metrics.speedup, metrics.reward)]
        entry = [episode.outcome, metrics.result, *figures, len(episode.submissions), episode.source_step]
        self._index[run, episode.id] = key, entry

    def add_text(self, run: int, metrics: EpisodeMetrics, task: Task | None) -> None:
        self._places[run, metrics.episode.id] = self._pack(episode_view(metrics, task))

    def linked_without_text(self, report: Report, occurrences: Sequence[Occurrences]) -> list[EpisodeKey]:
        """The overview's links must lead somewhere, unless the page is to have no text at all."""
        return [] if self._texts_per_task == 0 else sorted(_linked(report, occurrences) - self._places.keys())

    def write(self, report: Report, occurrences: Sequence[Occurrences], reload_s: float | None) -> None:
        """The file is replaced only if all goes well. More episodes can be added afterwards."""
        self._close_pack()
        script, style = (_asset(name) for name in ("page.js", "page.css"))
        pieces = _template().generate(
            report=report,
            runs=report.runs,
            warnings=with_episodes(report),
            occurrences=occurrences,
            tables=tables(report),
            charts=charts_of(report.runs),
            plot=_plot(report),
            data=self._data(report, occurrences) | {"reload": reload_s and {"every": reload_s, "written": time.time()}},
            script=script,
            script_sha256=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            style=style,
            packs=self._packs_in_order(_linked(report, occurrences)),
        )
        with tempfile.TemporaryDirectory(prefix=".report-", dir=self._file.parent) as scratch:
            # A model's text may hold half of a surrogate pair.
            with Path(scratch, "page").open("w", encoding="utf-8", errors="replace", newline="") as stream:
                stream.writelines(pieces)
            Path(scratch, "page").replace(self._file)
        self._packs.seek(0, os.SEEK_END)

    def _packs_in_order(self, linked: set[EpisodeKey]) -> Iterator[tuple[int, str]]:
        """Those that the overview links to come first, so that its links work while a large page still loads."""
        first = {self._places[key][0] for key in linked & self._places.keys()}
        for wanted in (True, False):
            self._packs.seek(0)
            yield from ((number, pack) for number, pack in enumerate(self._packs) if (number in first) == wanted)

    def _data(self, report: Report, occurrences: Sequence[Occurrences]) -> dict[str, Any]:
        tasks = task_rows(report.runs)
        task_numbers = {row.key: number for number, row in enumerate(tasks)}
        episode_numbers = {key: number for number, key in enumerate(self._index)}
        return {
            "runs": [run.name for run in report.runs],
            "tasks": [
                {
                    "label": row.label,
                    "change": row.change,
                    "runs": [each and each.model_dump(exclude=UNSHOWN) for each in row.runs],
                }
                for row in tasks
            ],
            "episodes": [
                [task_numbers[task], *key, *entry, self._places.get(key)] for key, (task, entry) in self._index.items()
            ],
            "lists": [
                {
                    _list_key(subject): {
                        "title": subject.text if isinstance(subject, EpisodeWarning) else subject.message,
                        "status": subject.status if isinstance(subject, CommonError) else None,
                        "episodes": [episode_numbers[run, each.episode_id] for each in found],
                        "submissions": [each.submission for each in found],
                    }
                    for subject, found in lists.items()
                }
                for run, lists in enumerate(occurrences)
            ],
        }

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


def _linked(report: Report, occurrences: Sequence[Occurrences]) -> set[EpisodeKey]:
    linked = {(n, each.episode_id) for n, run in enumerate(report.runs) for each in run.largest_speedups}
    for number, lists in enumerate(occurrences):
        linked |= {(number, each.episode_id) for found in lists.values() for each in found[:EXAMPLES]}
    return linked


def _list_key(subject: CommonError | EpisodeWarning) -> str:
    """For its address, which then holds while the run grows."""
    if isinstance(subject, EpisodeWarning):
        return subject.kind
    return f"{subject.status}-{hashlib.sha256(ascii(subject.message).encode()).hexdigest()[:8]}"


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
    templates.filters["list_key"] = _list_key
    templates.filters["coordinates"] = lambda dot: f"{100 * dot.x:.2f} {100 - 100 * dot.y:.2f}"
    templates.filters["pretty"] = partial(json.dumps, indent=2, ensure_ascii=False)
    templates.policies["json.dumps_kwargs"] = {}
    return templates.get_template("page.html.j2")
