"""The figures of one part of the training benchmark."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from agent_env import Verdict
from benchmarks.throughput import LONG_KERNEL_US, spread
from benchmarks.training_traffic import STATUSES, Sample


@dataclass(frozen=True)
class ScoredGroup:
    samples: list[Sample]
    verdicts: list[Verdict]
    seconds: float


@dataclass(frozen=True)
class ScoredPart:
    groups: list[ScoredGroup]
    seconds: float

    @property
    def pairs(self) -> list[tuple[Sample, Verdict]]:
        return [pair for group in self.groups for pair in zip(group.samples, group.verdicts, strict=True)]

    @property
    def hourly(self) -> float:
        return len(self.pairs) / self.seconds * 3600


def unexpected(part: ScoredPart) -> Iterator[str]:
    for sample, verdict in part.pairs:
        if verdict.status not in STATUSES[sample.kind] or verdict.cached:
            status = f"{verdict.status}, from the cache" if verdict.cached else verdict.status
            yield f"UNEXPECTED {sample.task.id}, {sample.kind}: {status}. {' '.join(verdict.cause.split())[:200]}"


def describe(part: ScoredPart) -> Iterator[str]:
    tasks, seconds = {sample.task.id for sample, _ in part.pairs}, sorted(group.seconds for group in part.groups)
    yield f"{part.hourly:,.0f} an hour: {len(part.pairs)} verdicts on {len(tasks)} tasks in {part.seconds:.1f} s"
    tail = seconds[len(seconds) * 99 // 100]
    yield f"a group takes {median(seconds):.2f} s at the median, and {tail:.2f} s at the 99th percentile"
    yield from _seconds_by_kind(part)
    for name, spreads in _spreads_by_length(part.groups).items():
        yield (
            f"spread of a group's speedups, {name}: {median(spreads):.2%} at the median of {len(spreads)} groups, "
            f"and {max(spreads):.2%} at most"
        )
    yield from unexpected(part)


def _seconds_by_kind(part: ScoredPart) -> Iterator[str]:
    by_kind = defaultdict[str, list[Verdict]](list)
    for sample, verdict in part.pairs:
        by_kind[f"{sample.kind}, {sample.language}"].append(verdict)
    yield f"{'mean seconds':26}{'verdicts':>9}{'waiting':>9}{'building':>9}{'the rest':>9}{'device':>9}{'of all':>8}"
    for kind, verdicts in sorted(by_kind.items()):
        waiting, total = fmean(each.queue_s for each in verdicts), fmean(each.total_s for each in verdicts)
        building = fmean(max((build.build_s for build in each.builds), default=0) for each in verdicts)
        held = [each.device_s for each in verdicts if each.device_s is not None]
        device = f"{fmean(held):9.2f}{sum(held) / part.seconds:8.0%}" if held else ""
        yield f"{kind:26}{len(verdicts):9}{waiting:9.2f}{building:9.2f}{total - waiting - building:9.2f}{device}"


def _spreads_by_length(groups: Sequence[ScoredGroup]) -> dict[str, list[float]]:
    """A group's right kernels all do the same work."""
    spreads = defaultdict[str, list[float]](list)
    for group in groups:
        right = [(each.speedup, each.kernel.call_us) for each in group.verdicts if each.speedup and each.kernel]
        if len(right) > 1:
            is_long = median(call_us for _, call_us in right) >= LONG_KERNEL_US
            name = f"from {LONG_KERNEL_US} us" if is_long else f"under {LONG_KERNEL_US} us"
            spreads[name].append(spread([speedup for speedup, _ in right]))
    return spreads
