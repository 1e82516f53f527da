"""Finds a run's best kernels."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from agent_env.errors import InputError
from agent_env.records import Task, Verdict
from agent_env.runs.code import lines_that_count
from agent_env.runs.folder import RunReader
from agent_env.runs.paid import leaves_work
from agent_env.runs.records import StoredEpisode
from agent_env.tasks.catalog import base_id

log = logging.getLogger("agent_env")


@dataclass(frozen=True)
class Winner:
    episode_id: str
    submission: int
    task: Task
    kernel_code: str
    verdict: Verdict


def best_kernels(
    run: RunReader, tasks: Sequence[str] = (), per_task: int = 1, episode_id: str | None = None
) -> list[Winner]:
    """Correct ones, each code once, the best first. `tasks` has ids or glob patterns."""
    best: defaultdict[str | None, list[Winner]] = defaultdict(list)
    for episode in _episodes(run, tasks, episode_id):
        kept = best[episode.task_sha256]
        for number, submission in enumerate(episode.submissions):
            if not (verdict := submission.verdict) or not verdict.speedup:
                continue
            if len(kept) == per_task and _rank(verdict) <= _rank(kept[-1].verdict):
                continue
            if task := run.task_of(episode):
                kept.append(Winner(episode.id, number, task, submission.kernel_code, verdict))
                kept[:] = _best_first(kept)[:per_task]
    if words := run.damage.in_words():
        log.warning("%s", words)
    if not (winners := [winner for kept in best.values() for winner in kept]):
        among = f" in the episode {episode_id!r}" if episode_id else f" for {', '.join(tasks)}" if tasks else ""
        raise InputError(f"{run.folder} has no correct kernel{among}")
    return sorted(winners, key=lambda winner: _rank(winner.verdict), reverse=True)


def _episodes(run: RunReader, tasks: Sequence[str], episode_id: str | None) -> Iterator[StoredEpisode]:
    named = None if episode_id is None else run.episode(episode_id)
    if episode_id is not None and not named:
        raise InputError(f"{run.folder} has no episode {episode_id!r}")
    for episode in [named] if named else run.episodes():
        name = episode.task_id or ""
        if not tasks or any(each in (name, base_id(name)) or fnmatchcase(name, each) for each in tasks):
            yield episode


def _rank(verdict: Verdict) -> tuple[bool, float, float]:
    """Whole kernels first, whatever the run paid."""
    return not leaves_work(verdict), verdict.reward or 0.0, verdict.speedup or 0.0


def _best_first(winners: list[Winner]) -> list[Winner]:
    distinct: dict[tuple[str, ...], Winner] = {}
    for winner in sorted(winners, key=lambda each: _rank(each.verdict), reverse=True):
        distinct.setdefault(tuple(lines_that_count(winner.kernel_code)), winner)
    return list(distinct.values())
