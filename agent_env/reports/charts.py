"""The runs' curves as charts, one for each figure, with a line for each run. The terminal and the page show these."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from agent_env.reports.records import Curve, CurvePoint, RunReport
from agent_env.reports.wording import duration, percent, place_in_words, times

Written = Callable[[float], str]
Figure = Callable[[CurvePoint], float | None]
FIGURES: dict[str, tuple[str, Written]] = {
    "reward": ("Reward", "{:.3f}".format),
    "pass_rate": ("Pass rate", percent),
    "speedup": ("Speedup, if correct", times),
    "bound_share": ("Share of the bound", percent),
    "own_share": ("Own share of the work", percent),
    "no_signal": ("Groups with no signal", percent),
}


class Dot(NamedTuple):
    x: float
    """From 0 to 1, as is `y`."""
    y: float
    value: str
    place: str
    joined: bool
    """Whether the span before it has a value too."""


@dataclass(frozen=True)
class Chart:
    title: str
    lines: dict[int, list[Dot]]
    """By the run's number."""
    bottom: str
    top: str


@dataclass(frozen=True)
class Charts:
    title: str
    note: str
    left: str
    right: str
    spans: int
    """The most that any line could have."""
    figures: list[Chart]
    statuses: list[Chart]
    tools: list[Chart]
    onsets: list[float]
    """Along the axis, the places that warnings name."""


def charts_of(runs: Sequence[RunReport]) -> Charts | None:
    if not (curves := {number: run.curve for number, run in enumerate(runs) if run.curve}):
        return None
    axis = _SharedAxis(curves)
    chart = partial(_chart, curves, axis)
    any_curve = next(iter(curves.values()))
    by_step, widths = any_curve.axis == "step", sorted({curve.width for curve in curves.values()})
    span = " or ".join(f"{width:,} step{'s' * (width > 1)}" if by_step else duration(width) for width in widths)
    ends = [place_in_words(any_curve, axis.origins[min(curves)] + at) for at in (0, axis.length)]
    left, right = ends if by_step or len(curves) == 1 else ("the start", f"after {duration(axis.length)}")
    warned = {(n, each.since) for n in curves for each in runs[n].episode_warnings if each.since is not None}
    return Charts(
        title=f"By {any_curve.axis}",
        note=f"Each point is the mean over the episodes of {span}.",
        left=left,
        right=right,
        spans=axis.length // widths[0] + 1,
        figures=[
            each for name, (title, written) in FIGURES.items() for each in chart(title, attrgetter(name), written)
        ],
        statuses=[
            each for name in _names(curves, "statuses") for each in chart(name, partial(_status_share, name), percent)
        ],
        tools=[
            each
            for name in _names(curves, "tool_calls")
            for each in chart(name, partial(_calls, name), "{:.2f}".format)
        ],
        onsets=sorted({axis.place(number, since) for number, since in warned}),
    )


class _SharedAxis:
    """Steps are the same for all runs, and each run's time counts from its own start."""

    def __init__(self, curves: dict[int, Curve]) -> None:
        starts = {number: curve.points[0].start for number, curve in curves.items()}
        self.origins = {n: min(starts.values()) if curve.axis == "step" else starts[n] for n, curve in curves.items()}
        self.length = max(curve.points[-1].start - self.origins[number] for number, curve in curves.items())

    def place(self, run: int, at: int) -> float:
        return min(1.0, (at - self.origins[run]) / self.length) if self.length else 0.0


def _chart(
    curves: dict[int, Curve], axis: _SharedAxis, title: str, figure: Figure, written: Written
) -> Iterator[Chart]:
    values = {number: [figure(point) for point in curve.points] for number, curve in curves.items()}
    if not (known := [value for each in values.values() for value in each if value is not None]):
        return
    # From 0, so that noise doesn't fill the chart.
    bottom, top = min(0.0, *known), max(0.0, *known) or 1.0
    lines = {
        number: [
            Dot(
                axis.place(number, point.start),
                (value - bottom) / (top - bottom),
                written(value),
                place_in_words(curve, point.start),
                joined=at > 0 and values[number][at - 1] is not None,
            )
            for at, (point, value) in enumerate(zip(curve.points, values[number], strict=True))
            if value is not None
        ]
        for number, curve in curves.items()
    }
    yield Chart(title, {n: dots for n, dots in lines.items() if dots}, written(bottom) if bottom else "0", written(top))


def _names(curves: dict[int, Curve], field: str) -> list[str]:
    totals: Counter[str] = Counter()
    for curve in curves.values():
        for point in curve.points:
            totals.update(getattr(point, field))
    return [name for name, _ in totals.most_common()]


def _status_share(status: str, point: CurvePoint) -> float | None:
    return point.statuses.get(status, 0.0) if point.statuses else None


def _calls(tool: str, point: CurvePoint) -> float:
    return point.tool_calls.get(tool, 0.0)
