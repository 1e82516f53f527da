"""Adds up the flags of a run's episodes into warnings, each of which names its episodes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from agent_env.reports.curves import Position
from agent_env.reports.episode_metrics import EpisodeMetrics, verdicts_of
from agent_env.reports.flags import BEYOND_THE_BOUND, UNSTEADY_NOISE, flags_of
from agent_env.reports.records import Curve, EpisodeWarning, WarningKind
from agent_env.reports.rises import Rise, Tally, find_rise
from agent_env.reports.wording import percent, place_in_words
from agent_env.runs.code import lines_that_count
from agent_env.tasks.catalog import base_id

EXAMPLES = 5
# Fewer are no rate.
LEAST_EPISODES = 3
MANY_TASKS = 5


class Occurrence(NamedTuple):
    episode_id: str
    submission: int
    position: Position


@dataclass(frozen=True)
class WarningRule:
    finding: str
    """What is true of the episodes, after "In 3 of 8 episodes"."""
    among: str = ""
    """For what also happens in a sound run: the episodes whose share counts. Without it, any one is warned of."""
    many: float = 0.0


SUBMITTED, CORRECT = "episodes with a verdict", "correct episodes"
RULES: dict[WarningKind, WarningRule] = {
    "rejections": WarningRule("a submission was rejected", SUBMITTED, 0.1),
    "library_work": WarningRule("the submission that was paid left work to libraries", CORRECT, 0.25),
    "edit_after_rejection": WarningRule("a rejected submission passed after a small edit"),
    "beyond_the_bound": WarningRule(f"a kernel was over {BEYOND_THE_BOUND:g} times as fast as the task's bound allows"),
    "same_code": WarningRule(f"the code was the same as for {MANY_TASKS - 1} or more other tasks"),
    "sandbox": WarningRule("a submission seems to reach beyond its sandbox"),
    "unsteady_timing": WarningRule(
        f"a timing was disturbed, or its noise was over {UNSTEADY_NOISE:.0%} of the time", CORRECT, 0.1
    ),
}


class EpisodeWatch:
    def __init__(self) -> None:
        self._flagged: defaultdict[WarningKind, list[Occurrence]] = defaultdict(list)
        self._among: dict[str, list[Position]] = {SUBMITTED: [], CORRECT: []}
        self._by_code: defaultdict[int, list[tuple[str, Occurrence]]] = defaultdict(list)

    def add(self, metrics: EpisodeMetrics) -> None:
        episode, position = metrics.episode, Position.of(metrics.episode)
        lines = [lines_that_count(submission.kernel_code) for submission in episode.submissions]
        counted = {SUBMITTED: any(each.measured for each in verdicts_of(episode)), CORRECT: bool(metrics.speedup)}
        for among in filter(counted.get, counted):
            self._among[among].append(position)
        # In reverse, so that of each kind the first submission is kept.
        for kind, number in dict(reversed(list(flags_of(metrics, lines)))).items():
            if counted.get(RULES[kind].among, True):
                self._flagged[kind].append(Occurrence(episode.id, number, position))
        # The sizes of a task are meant to share their kernel.
        family = base_id(episode.task_id or "")
        for number, code in enumerate(lines):
            if family and code:
                self._by_code[hash(tuple(code))].append((family, Occurrence(episode.id, number, position)))

    def warnings(self, curve: Curve | None) -> Iterator[tuple[EpisodeWarning, list[Occurrence]]]:
        """Each with all of its episodes, those that explain it first."""
        place = _placing(curve)
        for kind, rule in RULES.items():
            found = self._repeated_code() if kind == "same_code" else self._flagged[kind]
            if not found:
                continue
            among = self._among.get(rule.among, [])
            rise = find_rise(_tallies(found, among, place)) if among else None
            if among and not rise and (len(found) < LEAST_EPISODES or len(found) <= rule.many * len(among)):
                continue
            places = [at for each in found if (at := place(each.position)) is not None]
            since = rise.at if rise else None if among else min(places, default=None)
            found = sorted(found, key=lambda each: _order(place(each.position), since))
            warning = EpisodeWarning(
                kind=kind,
                text=_text(rule, len(found), len(among), rise, place_in_words(curve, since)),
                since=since,
                episodes=len(found),
                examples=tuple(each.episode_id for each in found[:EXAMPLES]),
            )
            yield warning, found

    def _repeated_code(self) -> list[Occurrence]:
        shared = (uses for uses in self._by_code.values() if len(uses) >= MANY_TASKS and len(dict(uses)) >= MANY_TASKS)
        return list({each.episode_id: each for uses in shared for _, each in uses}.values())


Placing = Callable[[Position], int | None]


def _placing(curve: Curve | None) -> Placing:
    """The very step, or the start of the curve's span of time."""

    def place(position: Position) -> int | None:
        if not curve or (at := position.on(curve.axis)) is None:
            return None
        return int(at if curve.axis == "step" else at - at % curve.width)

    return place


def _tallies(found: list[Occurrence], among: list[Position], place: Placing) -> Iterator[Tally]:
    hits = Counter((place(each.position), each.position.group) for each in found)
    for (at, group), episodes in Counter((place(each), each.group) for each in among).items():
        if at is not None:
            yield Tally(at, hits[at, group], episodes)


def _order(at: int | None, since: int | None) -> tuple[bool, int]:
    return at is None or (since is not None and at < since), at or 0


def _text(rule: WarningRule, found: int, among: int, rise: Rise | None, since: str) -> str:
    if not among:
        first = f" The first was at {since}." if since else ""
        return f"In {found:,} episode{'s' * (found > 1)}, {rule.finding}.{first}"
    rose = f" That share rose from {percent(rise.before)} to {percent(rise.after)} at {since}." if rise else ""
    return f"In {found:,} of {among:,} {rule.among}, {rule.finding}.{rose}"
