"""Chooses tasks by what happened to them in past runs."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from agent_env.errors import InputError
from agent_env.records import Task
from agent_env.runs.folder import PathLike, RunReader, named_folders
from agent_env.runs.records import StoredEpisode
from agent_env.tasks.fingerprints import without_prose

log = logging.getLogger("agent_env")

Solved = Literal["never", "sometimes", "always"]


@dataclass
class _Results:
    episodes: int = 0
    solved: int = 0
    best_bound_share: float = 0.0

    def add(self, episode: StoredEpisode) -> None:
        verdicts = [each.verdict for each in episode.submissions if each.verdict]
        # Only a submission that leaves no work to libraries has solved its task.
        whole = [each for each in verdicts if each.status == "correct" and not each.left_share]
        self.episodes += 1
        self.solved += bool(whole)
        self.best_bound_share = max([self.best_bound_share, *(each.bound_share or 0.0 for each in whole)])

    @property
    def how_often(self) -> Solved:
        return "always" if self.solved == self.episodes else "sometimes" if self.solved else "never"


def filter_tasks(
    tasks: Iterable[Task],
    runs: PathLike | Iterable[PathLike],
    *,
    solved: Solved | Iterable[Solved] = (),
    below_bound_share: float | None = None,
) -> list[Task]:
    """The tasks that have a measured episode in these runs, and whose results there pass the filters.

    Args:
        solved: Whether `never`, `sometimes` or `always` an episode had a correct kernel that left no work to libraries.
        below_bound_share: No such kernel reached this share of the speed of the task's bound.
    """
    wanted = {solved} if isinstance(solved, str) else set(solved)
    if unknown := wanted - set(get_args(Solved)):
        raise InputError(f"solved can't be {min(unknown)!r}: it is never, sometimes or always")
    if below_bound_share is not None and not 0 < below_bound_share <= 1:
        raise InputError(f"the share of the bound must be above 0 and at most 1, and is {below_bound_share:g}")
    tasks = list(tasks)
    results = _results_of(tasks, runs)
    if not results:
        raise InputError("none of these tasks has a measured episode in those runs. Were they run at another size?")
    if missing := sum(task not in results for task in tasks):
        log.warning("%d of the %d tasks have no measured episode in those runs, and are left out.", missing, len(tasks))
    return [
        task
        for task in tasks
        if (found := results.get(task))
        and (not wanted or found.how_often in wanted)
        and (below_bound_share is None or found.best_bound_share < below_bound_share)
    ]


def _results_of(tasks: list[Task], runs: PathLike | Iterable[PathLike]) -> dict[Task, _Results]:
    by_text, by_id = defaultdict[str | None, list[Task]](list), {task.id: task for task in tasks}
    for task in dict.fromkeys(tasks):
        by_text[task.sha256].append(task)
    results = defaultdict[Task, _Results](_Results)
    for folder in named_folders(runs).values():
        with RunReader(folder) as run:
            for episode in (each for each in run.episodes() if each.outcome == "measured"):
                if episode.task_sha256 not in by_text and (own := by_id.get(episode.task_id or "")):
                    # A task whose comments or docstrings were edited since is still that task.
                    stored = run.task_of(episode)
                    is_same = stored and without_prose(stored.source) == without_prose(own.source)
                    by_text[episode.task_sha256] = [own] if is_same else []
                for task in by_text.get(episode.task_sha256, ()):
                    results[task].add(episode)
            if words := run.damage.in_words():
                log.warning("%s: %s", folder, words)
    return dict(results)
