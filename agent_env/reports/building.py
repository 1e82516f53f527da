"""`report_run`: from run folders to a report, and its page."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import get_args

from agent_env.errors import InputError
from agent_env.formulas import DEFAULT, Reward, find_formula
from agent_env.reports.aggregation import RunAggregator
from agent_env.reports.comparison import comparisons
from agent_env.reports.episode_metrics import metrics_of
from agent_env.reports.page import Page
from agent_env.reports.records import Axis, Report
from agent_env.reports.warnings import warnings_for
from agent_env.runs.folder import PathLike, RunReader, named_folders
from agent_env.runs.records import StoredEpisode

THRESHOLDS = (1.0, 1.2, 2.0)


def report_run(
    runs: PathLike | Iterable[PathLike],
    *,
    html: PathLike | None = None,
    reward: Reward = DEFAULT,
    k: Sequence[int] = (),
    p: Sequence[float] = (),
    texts_per_task: int | None = None,
    by: Axis | None = None,
) -> Report:
    """The figures of one run folder, or of several side by side. A run that is still being written can be read.

    Args:
        html: Also write the page to this file.
        reward: A formula to use in place of the rewards that the runs were given.
        k: For pass@k. By default powers of two up to the run's number of samples.
        p: For fast_p. By default 1, 1.2 and 2.
        texts_per_task: Keep the turns and code of only so many episodes of each task and run in the page.
        by: What the curves follow. By default the training step if the episodes have one, and otherwise the time.
    """
    with Reporter(runs, html, reward, k, p, texts_per_task, by) as reporter:
        for number, run in enumerate(reporter.runs):
            for episode in run.episodes():
                reporter.add(number, episode)
        return reporter.report()


class Reporter(ExitStack):
    """Holds runs open and takes their episodes. One pass serves the figures and the page, so they always agree."""

    def __init__(
        self,
        runs: PathLike | Iterable[PathLike],
        html: PathLike | None,
        reward: Reward,
        k: Sequence[int],
        p: Sequence[float],
        texts_per_task: int | None,
        by: Axis | None,
    ) -> None:
        super().__init__()
        folders, self._formula = named_folders(runs), find_formula(reward)
        _check(k, p, texts_per_task, by)
        self._names, self._k, self._p, self._by = list(folders), k, p, by
        with ExitStack() as held:
            self.runs = [held.enter_context(RunReader(folder)) for folder in folders.values()]
            self._page = None if html is None else held.enter_context(_new_page(Path(html), texts_per_task))
            self.push(held.pop_all())
        self._aggregators = [RunAggregator(run.manifest) for run in self.runs]

    def add(self, run: int, episode: StoredEpisode) -> None:
        self._aggregators[run].add(metrics := metrics_of(episode, self._formula))
        if self._page:
            self._page.add(run, metrics, self.runs[run].task_of)

    def report(self, reload_s: float | None = None) -> Report:
        """Of the episodes so far. With `reload_s`, the page expects to be replaced that often."""
        ks = sorted(set(self._k) or set().union(*(each.usual_ks() for each in self._aggregators)))
        axes = {each.usual_axis() for each in self._aggregators}
        axis: Axis = self._by or ("time" if "time" in axes else "step")
        made = [
            aggregator.report(name, len(run.damage.episodes), ks, sorted(set(self._p or THRESHOLDS)), axis)
            for name, run, aggregator in zip(self._names, self.runs, self._aggregators, strict=True)
        ]
        runs, formula = tuple(run for run, _ in made), self._formula.name if self._formula else DEFAULT
        damage = {name: run.damage.in_words() for name, run in zip(self._names, self.runs, strict=True)}
        warnings = [*warnings_for(runs, formula, damage)]
        if self._by and not any(run.curve for run in runs):
            warnings.append(f"There are no curves, since no episode has a {self._by}.")
        report = Report(
            reward_formula=formula, warnings=tuple(warnings), runs=runs, comparisons=tuple(comparisons(runs))
        )
        if self._page:
            occurrences = [each for _, each in made]
            for number, episode_id in self._page.linked_without_text(report, occurrences):
                if episode := self.runs[number].episode(episode_id):
                    self._page.add_text(number, metrics_of(episode, self._formula), self.runs[number].task_of(episode))
            self._page.write(report, occurrences, reload_s)
        return report


def _check(k: Sequence[int], p: Sequence[float], texts_per_task: int | None, by: Axis | None) -> None:
    if by not in (None, *get_args(Axis)):
        raise InputError(f"by must be step or time, and is {by!r}")
    if any(each < 1 for each in k):
        raise InputError(f"k must be 1 or more, and is {min(k)}")
    if wrong := [each for each in p if not 0 <= each < math.inf]:
        raise InputError(f"p must be a speedup of 0 or more, and is {wrong[0]}")
    if texts_per_task is not None and texts_per_task < 0:
        raise InputError(f"texts_per_task must be 0 or more, and is {texts_per_task}")


@contextmanager
def _new_page(file: Path, texts_per_task: int | None) -> Iterator[Page]:
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{file} must end in .html")
    place = Path(os.path.realpath(file))
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile("w+", dir=place.parent) as packs:
            yield Page(place, packs, texts_per_task)
    except OSError as error:
        raise InputError(f"can't write {file}: {error.strerror or error}") from error
