"""Adds up one run in a single pass, keeping a few numbers of each episode."""

import hashlib
import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import NamedTuple

from agent_env.records import Verdict
from agent_env.reports import estimates
from agent_env.reports.episode_metrics import EpisodeMetrics, FunnelStep, funnel_step_of, kind_of_error, verdicts_of
from agent_env.reports.histograms import histogram
from agent_env.reports.records import (
    CommonError,
    Cost,
    Counts,
    Estimate,
    Funnel,
    Groups,
    LargeSpeedup,
    RunReport,
    Target,
    TaskFigures,
)
from agent_env.reward import OWN_FAULT
from agent_env.runs.records import INFERRED, Manifest, StoredEpisode

LISTED = 10
USUAL_KS = (1, 2, 4, 8, 16, 32, 64)
# Launch-bound kernels move by a few percent from one process to the next, which no single verdict shows.
LEAST_NOISE = 0.05


@dataclass
class TaskStats:
    episodes: int = 0
    scored: int = 0
    first_correct: int = 0
    rewards: list[float] = field(default_factory=list)
    speedups: list[float] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)

    def share_above(self, speedup: float) -> float:
        return sum(each > speedup for each in self.speedups) / self.scored


class GroupMember(NamedTuple):
    reward: float
    speedup: float
    noise: float


class RunAggregator:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._funnel: Counter[FunnelStep] = Counter()
        self._because: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._statuses: Counter[str] = Counter()
        self._stop_reasons: Counter[str] = Counter()
        self._models: Counter[str] = Counter()
        self._errors: Counter[tuple[str, str]] = Counter()
        self._examples: dict[tuple[str, str], str] = {}
        self._targets: Counter[Target] = Counter()
        self._tasks: defaultdict[tuple[str | None, str | None], TaskStats] = defaultdict(TaskStats)
        self._groups: defaultdict[str, list[GroupMember]] = defaultdict(list)
        self._seconds: defaultdict[str, list[float]] = defaultdict(list)
        self._tokens: Counter[str] = Counter()
        self._largest: list[LargeSpeedup] = []

    def add(self, metrics: EpisodeMetrics) -> None:
        episode = metrics.episode
        self._count(episode)
        task = self._tasks[episode.task_id, episode.task_sha256]
        task.episodes += 1
        if metrics.scored:
            self._add_scored(metrics, task)
        else:
            self._because[episode.outcome][metrics.result] += 1
        for verdict in verdicts_of(episode):
            self._add_verdict(verdict, episode)
        if best := max(verdicts_of(episode), key=lambda verdict: verdict.speedup or 0, default=None):
            self._rank(best, episode)

    def _count(self, episode: StoredEpisode) -> None:
        counts = self._counts
        counts["episodes"] += 1
        counts["scored" if episode.outcome == "measured" else episode.outcome] += 1
        counts["unfinished"] += episode.stop_reason == "unfinished"
        counts["inferred_tasks"] += episode.matched_by in INFERRED
        counts["resubmitted"] += len(episode.submissions) > 1
        self._stop_reasons[episode.stop_reason] += 1
        self._models.update([episode.model] if episode.model else [])
        for submission in episode.submissions:
            counts["submissions"] += 1
            counts["drafts"] += submission.draft
            counts["repaired"] += submission.repair != "none"
            counts["ambiguous_repairs"] += submission.repair == "ambiguous"
        for turn in episode.turns:
            counts["malformed_calls"] += len(turn.malformed_calls)
            counts["calls_in_text"] += turn.calls_in_text
            if turn.generation_s is not None:
                self._seconds["generation_s"].append(turn.generation_s)
            for kind, tokens in (("prompt", turn.prompt_tokens), ("completion", turn.completion_tokens)):
                if tokens is not None:
                    self._tokens[kind] += tokens

    def _add_scored(self, metrics: EpisodeMetrics, task: TaskStats) -> None:
        self._funnel[funnel_step_of(metrics.paid)] += 1
        first = next((verdict.speedup for verdict in verdicts_of(metrics.episode)), None)
        task.scored += 1
        task.first_correct += first is not None
        if metrics.speedup:
            task.speedups.append(metrics.speedup)
            task.gains += [metrics.speedup / first] if first else []
        if metrics.reward is not None:
            task.rewards.append(metrics.reward)
            kernel = metrics.paid.kernel if metrics.paid else None
            noise = kernel.noise_us / kernel.call_us if kernel else 0.0
            self._groups[metrics.episode.group_id].append(GroupMember(metrics.reward, metrics.speedup or 0.0, noise))

    def _add_verdict(self, verdict: Verdict, episode: StoredEpisode) -> None:
        self._statuses[verdict.status] += 1
        self._counts["mostly_library"] += verdict.status == "correct" and (verdict.library_share or 0) > 0.5
        if verdict.status in OWN_FAULT or verdict.status in ("task_error", "infra_error"):
            error = verdict.status, kind_of_error(verdict.cause)
            self._errors[error] += 1
            self._examples.setdefault(error, episode.id)
        if verdict.baseline and (machine := verdict.machine):
            hardware = machine.gpu.name if machine.gpu and verdict.device == "cuda" else machine.cpu
            software = machine.model_dump(include={"torch", "cuda", "driver", "sandbox"})
            mode = verdict.baseline_mode or "eager"
            self._targets[Target(hardware=hardware, baseline_mode=mode, tf32=verdict.tf32, **software)] += 1
        if verdict.cached:
            self._counts["cached_verdicts"] += 1
            return
        self._seconds["queue_s"].append(verdict.queue_s)
        self._seconds["verdict_s"].append(max(0.0, verdict.total_s - verdict.queue_s))
        self._seconds["build_s"] += [build.build_s for build in verdict.builds if not build.cached]

    def _rank(self, verdict: Verdict, episode: StoredEpisode) -> None:
        if verdict.speedup and verdict.kernel and verdict.baseline:
            entry = LargeSpeedup(
                speedup=verdict.speedup,
                task_id=episode.task_id or verdict.task_id,
                episode_id=episode.id,
                source=episode.source,
                kernel_us=verdict.kernel.call_us,
                baseline_us=verdict.baseline.call_us,
                library_share=verdict.library_share,
            )
            self._largest = heapq.nlargest(LISTED, [*self._largest, entry], key=lambda each: each.speedup)

    def usual_ks(self) -> set[int]:
        """Up to the number of samples that the run took of most tasks."""
        samples = Counter(task.episodes for task in self._tasks.values() if task.scored).most_common(1)
        return {k for most, _ in samples for k in (*USUAL_KS, most) if k <= min(most, USUAL_KS[-1])}

    def report(self, name: str, manifest: Manifest, ks: Sequence[int], thresholds: Sequence[float]) -> RunReport:
        tasks = [task for task in self._tasks.values() if task.scored]
        speedups = [speedup for task in tasks for speedup in task.speedups]
        fast_p = {f"{p:g}": estimates.mean_over_tasks([task.share_above(p) for task in tasks]) for p in thresholds}
        return RunReport(
            name=name,
            counts=Counts(**self._counts),
            unmeasured_because=dict(self._because["unmeasured"].most_common()),
            skipped_because=dict(self._because["skipped"].most_common()),
            funnel=Funnel(**{step.name: sum(n for s, n in self._funnel.items() if s >= step) for step in FunnelStep}),
            pass_at_k={k: estimate for k in ks if (estimate := _pass_at_k(tasks, k))},
            fast_p={p: estimate for p, estimate in fast_p.items() if estimate},
            mean_reward=estimates.mean_over_tasks([fmean(task.rewards) for task in tasks if task.rewards]),
            geomean_speedup=estimates.geometric_mean_over_tasks([task.speedups for task in tasks]),
            first_correct=estimates.mean_over_tasks([task.first_correct / task.scored for task in tasks]),
            gain_over_first=estimates.geometric_mean_over_tasks([task.gains for task in tasks]),
            speedups=estimates.percentiles(speedups),
            histogram=histogram(speedups),
            statuses=dict(self._statuses.most_common()),
            stop_reasons=dict(self._stop_reasons.most_common()),
            errors=tuple(
                CommonError(status=status, message=message, submissions=count, example=self._examples[status, message])
                for (status, message), count in self._errors.most_common(LISTED)
            ),
            largest_speedups=tuple(self._largest),
            groups=Groups(**Counter(kind for group in self._groups.values() for kind in _kinds_of_group(group))),
            cost=self._cost(),
            tasks=tuple(_figures(*key, task) for key, task in self._tasks.items()),
            models=tuple(model for model, _ in self._models.most_common()),
            targets=tuple(each.model_copy(update={"submissions": n}) for each, n in self._targets.most_common()),
            config_sha256=hashlib.sha256(json.dumps(manifest.config, sort_keys=True).encode()).hexdigest(),
            **manifest.model_dump(exclude={"format"}),
        )

    def _cost(self) -> Cost:
        spans = ("generation_s", "queue_s", "build_s", "verdict_s")
        return Cost(
            **{span: estimates.percentiles(self._seconds[span]) for span in spans},
            scoring_s=sum(self._seconds["verdict_s"]),
            prompt_tokens=self._tokens.get("prompt"),
            completion_tokens=self._tokens.get("completion"),
        )


def _pass_at_k(tasks: list[TaskStats], k: int) -> Estimate | None:
    odds = [estimates.pass_at_k(task.scored, len(task.speedups), k) for task in tasks if task.scored >= k]
    return estimates.mean_over_tasks(odds)


def _kinds_of_group(group: list[GroupMember]) -> list[str]:
    if len(group) < 2:
        return []
    if len({member.reward for member in group}) == 1:
        return ["count", "equal_rewards"]
    slowest, *_, fastest = sorted(group, key=lambda member: member.speedup)
    tied = 0 < fastest.speedup <= slowest.speedup * (1 + max(LEAST_NOISE, slowest.noise + fastest.noise))
    return ["count", "only_noise"] if tied else ["count"]


def _figures(task_id: str | None, task_sha256: str | None, task: TaskStats) -> TaskFigures:
    return TaskFigures(
        task_id=task_id,
        task_sha256=task_sha256,
        episodes=task.episodes,
        scored=task.scored,
        correct=len(task.speedups),
        faster=sum(speedup > 1 for speedup in task.speedups),
        mean_reward=fmean(task.rewards) if task.rewards else None,
        median_speedup=median(task.speedups) if task.speedups else None,
        best_speedup=max(task.speedups, default=None),
    )
