"""A run's figures by training step or by time."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, geometric_mean
from typing import NamedTuple

from agent_env.reports.episode_metrics import EpisodeMetrics, verdicts_of
from agent_env.reports.groups import GroupMember, count_groups, member_of
from agent_env.reports.records import Axis, Curve, CurvePoint
from agent_env.runs.records import StoredEpisode

MOST_POINTS = 60
# A span of time is no batch, so one with fewer episodes than this would show only chance.
EPISODES_FOR_A_SPAN = 8
SPANS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600)
DAY_S = 86400
NAMED_TOOLS, OTHER_TOOLS = 8, "other tools"


class Position(NamedTuple):
    """Where an episode stands in its run."""

    step: int | None
    time: float | None
    group: str

    @classmethod
    def of(cls, episode: StoredEpisode) -> "Position":
        return cls(episode.source_step, episode.recorded_at, sys.intern(episode.group_id))

    def on(self, axis: Axis) -> float | None:
        return self.step if axis == "step" else self.time


class CurveEntry(NamedTuple):
    """The little that is kept of each episode."""

    position: Position
    scored: bool
    member: GroupMember | None
    speedup: float | None
    bound_share: float | None
    own_share: float | None
    statuses: tuple[str, ...]
    tools: tuple[str, ...]


class CurveBuilder:
    def __init__(self) -> None:
        self._entries: list[CurveEntry] = []

    def add(self, metrics: EpisodeMetrics) -> None:
        episode, paid = metrics.episode, metrics.paid if metrics.scored else None
        position = Position.of(episode)
        if episode.outcome == "skipped" or (position.step is None and position.time is None):
            return
        figures = (paid.speedup, paid.bound_share, paid.own_share) if paid else (None, None, None)
        statuses = tuple(verdict.status for verdict in verdicts_of(episode))
        self._entries.append(
            CurveEntry(position, metrics.scored, member_of(metrics), *figures, statuses, _tools_called(episode))
        )

    def usual_axis(self) -> Axis | None:
        """The step, if most episodes have one."""
        if not self._entries:
            return None
        return (
            "step" if 2 * sum(each.position.step is not None for each in self._entries) > len(self._entries) else "time"
        )

    def curve(self, axis: Axis) -> Curve | None:
        placed = [(at, each) for each in self._entries if (at := each.position.on(axis)) is not None]
        if not placed:
            return None
        first, last = min(at for at, _ in placed), max(at for at, _ in placed)
        if axis == "step":
            width = int(last - first) // MOST_POINTS + 1
        else:
            width = _round_span((last - first) / min(MOST_POINTS - 1, max(1, len(placed) // EPISODES_FOR_A_SPAN)))
            first -= first % width
        spans = defaultdict(list)
        for at, each in placed:
            spans[int(first + (at - first) // width * width)].append(each)
        named = {
            name for name, _ in Counter(name for _, each in placed for name in each.tools).most_common(NAMED_TOOLS)
        }
        return Curve(axis=axis, width=width, points=tuple(_point(at, spans[at], named) for at in sorted(spans)))


def _round_span(least_s: float) -> int:
    return next((span for span in SPANS_S if span >= least_s), DAY_S * math.ceil(least_s / DAY_S))


def _tools_called(episode: StoredEpisode) -> tuple[str, ...]:
    """A name that the model made up gets no curve of its own."""
    offered = [tool.get("function", tool).get("name") for tool in episode.tools]
    names = (call["function"]["name"] for message in episode.messages for call in message.get("tool_calls") or ())
    return tuple(sys.intern(str(name)) if name in offered or not offered else OTHER_TOOLS for name in names)


def _point(start: int, entries: list[CurveEntry], named_tools: set[str]) -> CurvePoint:
    scored = [each for each in entries if each.scored]
    members = defaultdict(list)
    for each in scored:
        if each.member:
            members[each.position.step, each.position.group].append(each.member)
    groups = count_groups(members.values())
    statuses = Counter(status for each in entries for status in each.statuses)
    tools = Counter(name if name in named_tools else OTHER_TOOLS for each in entries for name in each.tools)
    return CurvePoint(
        start=start,
        episodes=len(entries),
        scored=len(scored),
        reward=_mean(each.member.reward for each in scored if each.member),
        pass_rate=_mean(each.speedup is not None for each in scored),
        speedup=_mean((each.speedup for each in scored), geometric_mean),
        bound_share=_mean((each.bound_share or None for each in scored), geometric_mean),
        own_share=_mean(each.own_share for each in scored),
        no_signal=(groups.equal_rewards + groups.only_noise) / groups.count if groups.count else None,
        statuses={status: count / statuses.total() for status, count in statuses.most_common()},
        tool_calls={name: count / len(entries) for name, count in tools.most_common()},
    )


def _mean(values: Iterable[float | None], mean: Callable[[Sequence[float]], float] = fmean) -> float | None:
    known = [value for value in values if value is not None]
    return mean(known) if known else None
