"""Adds up one run in a single pass, keeping a few numbers of each episode."""

import hashlib
import heapq
import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean, median

from agent_env.records import Verdict
from agent_env.reports import estimates
from agent_env.reports.curves import CurveBuilder, Position
from agent_env.reports.episode_metrics import EpisodeMetrics, kind_of_error, verdicts_of
from agent_env.reports.episode_warnings import EpisodeWatch, Occurrence
from agent_env.reports.groups import GroupMember, count_groups, member_of
from agent_env.reports.histograms import histogram
from agent_env.reports.records import (
    Axis,
    CommonError,
    Counts,
    EpisodeWarning,
    Estimate,
    Funnel,
    LargeSpeedup,
    RunCost,
    RunReport,
    Target,
    TaskFigures,
    ToolCost,
)
from agent_env.reward import OWN_FAULT
from agent_env.runs.hardware import hardware_of
from agent_env.runs.paid import FunnelStep, funnel_step_of
from agent_env.runs.records import INFERRED, Manifest, StoredEpisode

LISTED = 10
USUAL_KS = (1, 2, 4, 8, 16, 32, 64)
Occurrences = dict[CommonError | EpisodeWarning, list[Occurrence]]
"""All that stand behind each of a report's errors and warnings."""


@dataclass
class TaskStats:
    episodes: int = 0
    scored: int = 0
    first_correct: int = 0
    rewards: list[float] = field(default_factory=list)
    speedups: list[float] = field(default_factory=list)
    gains: list[float] = field(default_factory=list)
    over_eager: list[float] = field(default_factory=list)
    bound_shares: list[float] = field(default_factory=list)
    left_shares: list[float] = field(default_factory=list)

    def add_correct(self, verdict: Verdict) -> None:
        for figures, figure in (
            (self.speedups, verdict.speedup),
            (self.over_eager, verdict.speedup_over_eager),
            (self.bound_shares, verdict.bound_share),
            (self.left_shares, verdict.left_share),
        ):
            if figure is not None:
                figures.append(figure)


class RunAggregator:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._counts: Counter[str] = Counter()
        self._funnel: Counter[FunnelStep] = Counter()
        self._because: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._statuses: Counter[str] = Counter()
        self._stop_reasons: Counter[str] = Counter()
        self._models: Counter[str] = Counter()
        self._tools: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._errors: defaultdict[tuple[str, str], list[Occurrence]] = defaultdict(list)
        self._curves, self._watch = CurveBuilder(), EpisodeWatch()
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
        self._curves.add(metrics)
        self._watch.add(metrics)
        position = Position.of(episode)
        for number, submission in enumerate(episode.submissions):
            if submission.verdict:
                self._add_verdict(submission.verdict, Occurrence(episode.id, number, position))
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
            for call in turn.tool_costs:
                spent = self._tools[call.name]
                spent["calls"] += 1
                spent["worker_s"] += call.total_s - call.queue_s
                spent["device_s"] += call.device_s or 0.0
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
        if metrics.paid and metrics.speedup:
            task.add_correct(metrics.paid)
            task.gains += [metrics.speedup / first] if first else []
        if member := member_of(metrics):
            task.rewards.append(member.reward)
            self._groups[metrics.episode.group_id].append(member)

    def _add_verdict(self, verdict: Verdict, occurrence: Occurrence) -> None:
        self._statuses[verdict.status] += 1
        self._counts["mostly_library"] += (
            verdict.status == "correct" and verdict.own_share is not None and verdict.own_share < 0.5
        )
        if verdict.status in OWN_FAULT or verdict.status in ("task_error", "infra_error"):
            self._errors[verdict.status, kind_of_error(verdict.cause)].append(occurrence)
        if verdict.baseline and (machine := verdict.machine) and (hardware := hardware_of(verdict)) is not None:
            software = machine.model_dump(include={"torch", "cuda", "driver", "sandbox"})
            baseline, mode = self._manifest.baseline_of(verdict), verdict.baseline_mode or "eager"
            target = Target(hardware=hardware, baseline=baseline, baseline_mode=mode, tf32=verdict.tf32, **software)
            self._targets[target] += 1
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
                speedup_over_eager=verdict.speedup_over_eager,
                bound_share=verdict.bound_share,
                left_share=verdict.left_share,
            )
            self._largest = heapq.nlargest(LISTED, [*self._largest, entry], key=lambda each: each.speedup)

    def usual_ks(self) -> set[int]:
        """Up to the number of samples that the run took of most tasks."""
        samples = Counter(task.episodes for task in self._tasks.values() if task.scored).most_common(1)
        return {k for most, _ in samples for k in (*USUAL_KS, most) if k <= min(most, USUAL_KS[-1])}

    def usual_axis(self) -> Axis | None:
        return self._curves.usual_axis()

    def report(
        self, name: str, damaged: int, ks: Sequence[int], thresholds: Sequence[float], axis: Axis
    ) -> tuple[RunReport, Occurrences]:
        curve = self._curves.curve(axis)
        errors = {
            CommonError(status=status, message=message, submissions=len(found), example=found[0].episode_id): found
            for (status, message), found in heapq.nlargest(LISTED, self._errors.items(), key=lambda each: len(each[1]))
        }
        warnings = dict(self._watch.warnings(curve))
        tasks = [task for task in self._tasks.values() if task.scored]
        speedups = [speedup for task in tasks for speedup in task.speedups]
        # To leave out the correct episodes that have no eager time would be to keep only the failures.
        all_over_eager = all(len(task.over_eager) == len(task.speedups) for task in tasks)
        report = RunReport(
            name=name,
            counts=Counts(damaged=damaged, **self._counts),
            unmeasured_because=dict(self._because["unmeasured"].most_common()),
            skipped_because=dict(self._because["skipped"].most_common()),
            funnel=Funnel(**{step.name: sum(n for s, n in self._funnel.items() if s >= step) for step in FunnelStep}),
            pass_at_k={k: estimate for k in ks if (estimate := _pass_at_k(tasks, k))},
            fast_p=_fast_p([(task.speedups, task.scored) for task in tasks], thresholds),
            fast_p_over_eager=_fast_p([(task.over_eager, task.scored) for task in tasks if all_over_eager], thresholds),
            mean_reward=estimates.mean_over_tasks([fmean(task.rewards) for task in tasks if task.rewards]),
            geomean_speedup=estimates.geometric_mean_over_tasks([task.speedups for task in tasks]),
            geomean_speedup_over_eager=estimates.geometric_mean_over_tasks([task.over_eager for task in tasks]),
            geomean_bound_share=estimates.geometric_mean_over_tasks([task.bound_shares for task in tasks]),
            mean_left_share=estimates.mean_over_tasks([fmean(task.left_shares) for task in tasks if task.left_shares]),
            first_correct=estimates.mean_over_tasks([task.first_correct / task.scored for task in tasks]),
            gain_over_first=estimates.geometric_mean_over_tasks([task.gains for task in tasks]),
            speedups=estimates.percentiles(speedups),
            histogram=histogram(speedups),
            statuses=dict(self._statuses.most_common()),
            stop_reasons=dict(self._stop_reasons.most_common()),
            errors=tuple(errors),
            largest_speedups=tuple(self._largest),
            groups=count_groups(self._groups.values()),
            curve=curve,
            episode_warnings=tuple(warnings),
            cost=self._cost(),
            tasks=tuple(_figures(*key, task) for key, task in self._tasks.items()),
            models=tuple(model for model, _ in self._models.most_common()),
            targets=tuple(each.model_copy(update={"submissions": n}) for each, n in self._targets.most_common()),
            config_sha256=hashlib.sha256(json.dumps(self._manifest.config, sort_keys=True).encode()).hexdigest(),
            **self._manifest.model_dump(exclude={"format"}),
        )
        return report, dict([*errors.items(), *warnings.items()])

    def _cost(self) -> RunCost:
        spans = ("generation_s", "queue_s", "build_s", "verdict_s")
        return RunCost(
            **{span: estimates.percentiles(self._seconds[span]) for span in spans},
            scoring_s=sum(self._seconds["verdict_s"]),
            prompt_tokens=self._tokens.get("prompt"),
            completion_tokens=self._tokens.get("completion"),
            tools={name: ToolCost.model_validate(spent) for name, spent in sorted(self._tools.items())},
        )


def _pass_at_k(tasks: list[TaskStats], k: int) -> Estimate | None:
    odds = [estimates.pass_at_k(task.scored, len(task.speedups), k) for task in tasks if task.scored >= k]
    return estimates.mean_over_tasks(odds)


def _fast_p(tasks: list[tuple[list[float], int]], thresholds: Sequence[float]) -> dict[str, Estimate]:
    """Each task is the speedups of its correct episodes, and its number of scored ones."""
    shares = {p: [sum(each > p for each in speedups) / scored for speedups, scored in tasks] for p in thresholds}
    return {f"{p:g}": estimate for p in thresholds if (estimate := estimates.mean_over_tasks(shares[p]))}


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
        geomean_speedup=geometric_mean(task.speedups) if task.speedups else None,
    )
