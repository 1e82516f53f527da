"""`report_run`: from run folders to a report, and its page."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agent_env.errors import InputError
from agent_env.reports.aggregation import RunAggregator
from agent_env.reports.episode_metrics import metrics_of
from agent_env.reports.page import Page
from agent_env.reports.records import Report
from agent_env.reports.warnings import warnings_for
from agent_env.runs.folder import PathLike, RunReader, named_folders
from agent_env.runs.rewards import Formula, find_formula

THRESHOLDS = (1.0, 1.2, 2.0)


def report_run(
    runs: PathLike | Iterable[PathLike],
    *,
    html: PathLike | None = None,
    reward: str | Formula = "default",
    k: Sequence[int] = (),
    p: Sequence[float] = (),
    texts_per_task: int | None = None,
) -> Report:
    """The figures of one run folder, or of several side by side. A run that is still being written can be read.

    Args:
        html: Also write the page to this file.
        reward: A formula's name, `module:function`, or a function of a verdict.
        k: For pass@k. By default powers of two up to the run's number of samples.
        p: For fast_p. By default 1, 1.2 and 2.
        texts_per_task: Keep the turns and code of only so many episodes of each task and run in the page.
    """
    folders = named_folders(runs)
    formula = find_formula(reward)
    _check(k, p, texts_per_task)
    with ExitStack() as held:
        opened = {name: held.enter_context(RunReader(folder)) for name, folder in folders.items()}
        page = None
        if html is not None:
            draft = held.enter_context(_replacing(Path(html)))
            page = Page(held.enter_context(tempfile.TemporaryFile("w+", dir=draft.parent)), texts_per_task)
        aggregators = {
            name: _aggregate(run, number, formula, page) for number, (name, run) in enumerate(opened.items())
        }
        ks = sorted(set(k) or set().union(*(aggregator.usual_ks() for aggregator in aggregators.values())))
        reports = tuple(
            aggregator.report(name, opened[name].manifest, ks, sorted(set(p or THRESHOLDS)))
            for name, aggregator in aggregators.items()
        )
        name = reward if isinstance(reward, str) else getattr(reward, "__name__", type(reward).__name__)
        report = Report(reward_formula=name, warnings=tuple(warnings_for(reports)), runs=reports)
        if page:
            page.write(report, draft)
    return report


def _check(k: Sequence[int], p: Sequence[float], texts_per_task: int | None) -> None:
    if any(each < 1 for each in k):
        raise InputError(f"k must be 1 or more, and is {min(k)}")
    if wrong := [each for each in p if not 0 <= each < math.inf]:
        raise InputError(f"p must be a speedup of 0 or more, and is {wrong[0]}")
    if texts_per_task is not None and texts_per_task < 0:
        raise InputError(f"texts_per_task must be 0 or more, and is {texts_per_task}")


def _aggregate(run: RunReader, number: int, formula: Formula, page: Page | None) -> RunAggregator:
    """One pass serves the figures and the page, so they agree even while the run grows."""
    aggregator = RunAggregator()
    for episode in run.episodes():
        aggregator.add(metrics := metrics_of(episode, formula))
        if page:
            page.add(number, metrics, run.task_of(episode))
    return aggregator


@contextmanager
def _replacing(file: Path) -> Iterator[Path]:
    """Gives a place to write, which becomes `file` only if all goes well."""
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{file} must end in .html")
    place = Path(os.path.realpath(file))
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".report-", dir=place.parent) as scratch:
            yield Path(scratch, "page")
            Path(scratch, "page").replace(place)
    except OSError as error:
        raise InputError(f"can't write {file}: {error.strerror or error}") from error
