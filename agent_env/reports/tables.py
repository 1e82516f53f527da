"""A report in words and rounded numbers, with a column for each run. The terminal and the page both show these."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from agent_env.reports.comparison import change_of
from agent_env.reports.records import Estimate, Percentiles, Report, RunComparison, RunReport, TaskFigures, ToolCost
from agent_env.reports.wording import duration, percent, points, times

Runs = Sequence[RunReport]
FUNNEL_STEPS = {
    "scored": "Scored",
    "submitted": "Had code",
    "compiled": "Compiled",
    "ran": "Ran to the check",
    "correct": "Correct",
    "faster": "Also faster",
}
NOTABLE_COUNTS = {
    "unfinished": "Transcripts cut off",
    "inferred_tasks": "Episodes whose task was inferred",
    "drafts": "Drafts, never submitted",
    "repaired": "Submissions re-indented",
    "ambiguous_repairs": "Of those, ambiguously",
    "mostly_library": "Correct, but mostly left to libraries",
    "malformed_calls": "Malformed tool calls",
    "calls_in_text": "Tool calls written as text",
}
RATES_NOTE = (
    "pass@k: one of k episodes is correct. fast_p: an episode is correct and over p times as fast. "
    "Each task counts once. Brackets hold 95% intervals."
)
CHANGE_NOTE = (
    "Paired by task. Brackets hold 95% intervals, and one that leaves out 0, or for a ratio 1, is more than chance."
)
SPANS = {"generation_s": "A reply", "queue_s": "The queue", "build_s": "A build", "verdict_s": "A verdict"}


@dataclass(frozen=True)
class TableCell:
    text: str
    aside: str = ""
    share: float | None = None


@dataclass(frozen=True)
class TableRow:
    label: str
    cells: list[TableCell | None]
    detail: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: list[TableRow]


@dataclass(frozen=True)
class TaskRow:
    label: str
    key: tuple[str | None, str | None]
    runs: list[TaskFigures | None]

    @property
    def change(self) -> tuple[float, float | None] | None:
        """From the first run to the last."""
        return change_of(self.runs[0], self.runs[-1]) if len(self.runs) > 1 else None


def tables(report: Report) -> dict[str, Table]:
    """In the order of reading. A row that no run has a figure for is left out, and so is a table with no rows."""
    runs = report.runs
    made = {
        "change": Table(f"Change from {runs[0].name}", CHANGE_NOTE, _changes(report.comparisons)),
        "counts": Table("Episodes", "Only scored episodes are in the rates.", _counts(runs)),
        "funnel": Table("Funnel", "Scored episodes, by the submission that each is paid for.", _funnel(runs)),
        "rates": Table("Rates", RATES_NOTE, _rates(runs)),
        "means": Table("Means", "Over tasks. Those of speedups and of the bound are geometric.", _means(runs)),
        "statuses": Table("Verdicts", "Of all submissions.", _shares(runs, attrgetter("statuses"))),
        "stops": Table("Why episodes ended", "", _shares(runs, attrgetter("stop_reasons"))),
        "groups": Table("Signal", "A trainer learns only from differences within a group.", _groups(runs)),
        "marks": Table("Worth knowing", "", _notable_counts(runs)),
        "cost": Table("Cost", "Times are medians.", _cost(runs)),
        "setup": Table("Setup", "", _setup(runs)),
    }
    kept = {name: [row for row in table.rows if any(row.cells)] for name, table in made.items()}
    return {name: Table(made[name].title, made[name].note, rows) for name, rows in kept.items() if rows}


def task_rows(runs: Runs) -> list[TaskRow]:
    """Two sources under one id are two tasks."""
    by_run = [{(task.task_id, task.task_sha256): task for task in run.tasks} for run in runs]
    keys = sorted({key for tasks in by_run for key in tasks}, key=lambda key: (not key[0], key[0] or "", key[1] or ""))
    versions = Counter(task_id for task_id, _ in keys)
    return [
        TaskRow(
            (task_id or "(no task)") + (f" ({sha256[:8]})" if sha256 and versions[task_id] > 1 else ""),
            (task_id, sha256),
            [tasks.get((task_id, sha256)) for tasks in by_run],
        )
        for task_id, sha256 in keys
    ]


def _part(count: int, whole: int) -> TableCell | None:
    return TableCell(f"{count:,}", percent(count / whole), count / whole) if whole else None


def _count(count: int | None) -> TableCell | None:
    return TableCell(f"{count:,}") if count else None


def _counts(runs: Runs) -> list[TableRow]:
    rows = [TableRow("All", [TableCell(f"{run.counts.episodes:,}") for run in runs])]
    for outcome in ("scored", "unmeasured", "skipped"):
        rows.append(
            TableRow(outcome.title(), [_part(getattr(run.counts, outcome), run.counts.episodes) for run in runs])
        )
        because = [getattr(run, f"{outcome}_because", {}) for run in runs]
        rows += [
            TableRow(reason, [_count(each.get(reason)) for each in because], True) for reason in _commonest(because)
        ]
    return rows


def _funnel(runs: Runs) -> list[TableRow]:
    return [
        TableRow(label, [_part(getattr(run.funnel, step), run.funnel.scored) for run in runs])
        for step, label in FUNNEL_STEPS.items()
    ]


def _rates(runs: Runs) -> list[TableRow]:
    ks = sorted({k for run in runs for k in run.pass_at_k})
    thresholds = dict.fromkeys(p for run in runs for p in run.fast_p)
    return [
        *(_estimates(f"pass@{k}", runs, [run.pass_at_k.get(k) for run in runs]) for k in ks),
        *(_estimates(f"fast_{p}", runs, [run.fast_p.get(p) for run in runs]) for p in thresholds),
        *(
            _estimates(f"fast_{p} over eager", runs, [run.fast_p_over_eager.get(p) for run in runs])
            for p in thresholds
            if _has_another_baseline(runs)
        ),
    ]


def _has_another_baseline(runs: Runs) -> bool:
    return any(target.baseline_mode != "eager" for run in runs for target in run.targets)


def _means(runs: Runs) -> list[TableRow]:
    rows = [
        _estimates("Reward", runs, [run.mean_reward for run in runs], "{:.3f}".format),
        _estimates("Speedup, if correct", runs, [run.geomean_speedup for run in runs], times),
    ]
    if _has_another_baseline(runs):
        rows.append(_estimates("Speedup over eager", runs, [run.geomean_speedup_over_eager for run in runs], times))
    rows.append(_estimates("Share of the bound", runs, [run.geomean_bound_share for run in runs]))
    rows.append(_estimates("Work left to libraries", runs, [run.mean_left_share for run in runs]))
    if any(run.counts.resubmitted for run in runs):
        rows.append(_estimates("Correct at the first try", runs, [run.first_correct for run in runs]))
        rows.append(_estimates("Gain over a correct first try", runs, [run.gain_over_first for run in runs], times))
    return rows


def _estimates(
    label: str, runs: Runs, estimates: list[Estimate | None], written: Callable[[float], str] = percent
) -> TableRow:
    return TableRow(label, [_estimate(written, run, estimate) for run, estimate in zip(runs, estimates, strict=True)])


def _estimate(written: Callable[[float], str], run: RunReport, estimate: Estimate | None) -> TableCell | None:
    if not estimate:
        return None
    asides = [_interval(written, estimate)]
    if estimate.tasks < (tasks := sum(task.scored > 0 for task in run.tasks)):
        asides.append(f"{estimate.tasks:,} of {tasks:,} tasks")
    return TableCell(
        written(estimate.value), " ".join(asides).strip(), min(1, estimate.value) if written is percent else None
    )


def _changes(comparisons: Sequence[RunComparison]) -> list[TableRow]:
    def row(label: str, name: str, written: Callable[[float], str], unit: str = "") -> TableRow:
        cells = [
            each and TableCell(written(each.value) + unit, f"{_interval(written, each)} {_tasks(each.tasks)}".strip())
            for each in map(attrgetter(name), comparisons)
        ]
        return TableRow(label, [None, *cells])

    return [
        row("pass@1", "pass_at_1", points, " points"),
        row("fast_1", "fast_1", points, " points"),
        row("Reward", "mean_reward", "{:+z.3f}".format),
        row("Speedup, if correct", "speedup_ratio", times),
    ]


def _tasks(count: int) -> str:
    return f"{count:,} task{'s' * (count > 1)}"


def _interval(written: Callable[[float], str], estimate: Estimate) -> str:
    return (
        "" if estimate.low is None or estimate.high is None else f"[{written(estimate.low)}, {written(estimate.high)}]"
    )


def _shares(runs: Runs, counts_of: Callable[[RunReport], Mapping[str, int]]) -> list[TableRow]:
    counts = [counts_of(run) for run in runs]
    return [
        TableRow(name, [_part(each.get(name, 0), sum(each.values())) for each in counts]) for name in _commonest(counts)
    ]


def _commonest(counts: Iterable[Mapping[str, int]]) -> list[str]:
    return [name for name, _ in sum(map(Counter, counts), Counter[str]()).most_common()]


def _groups(runs: Runs) -> list[TableRow]:
    groups = [run.groups for run in runs]
    return [
        TableRow("Groups of two or more", [_count(each.count) for each in groups]),
        TableRow("All rewards equal", [_part(each.equal_rewards, each.count) for each in groups]),
        TableRow("Apart only by timing noise", [_part(each.only_noise, each.count) for each in groups]),
    ]


def _notable_counts(runs: Runs) -> list[TableRow]:
    return [
        TableRow(label, [_count(getattr(run.counts, name)) for run in runs]) for name, label in NOTABLE_COUNTS.items()
    ]


def _cost(runs: Runs) -> list[TableRow]:
    def span(seconds: Percentiles | None) -> TableCell | None:
        return TableCell(duration(seconds.p50), f"p95 {duration(seconds.p95)}") if seconds else None

    def tool(cost: ToolCost | None) -> TableCell | None:
        spent = cost and f"{duration(cost.worker_s)}, {duration(cost.device_s)} on the device"
        return TableCell(f"{cost.calls:,}", spent) if cost and spent else None

    tools = sorted({name for run in runs for name in run.cost.tools})
    return [
        *(TableRow(label, [span(getattr(run.cost, name)) for run in runs]) for name, label in SPANS.items()),
        TableRow(
            "All verdicts", [TableCell(duration(run.cost.scoring_s)) if run.cost.scoring_s else None for run in runs]
        ),
        TableRow("Verdicts from the cache", [_count(run.counts.cached_verdicts) for run in runs]),
        *(TableRow(f"Calls of {name}", [tool(run.cost.tools.get(name)) for run in runs]) for name in tools),
        TableRow("Prompt tokens", [_count(run.cost.prompt_tokens) for run in runs]),
        TableRow("Completion tokens", [_count(run.cost.completion_tokens) for run in runs]),
    ]


def _setup(runs: Runs) -> list[TableRow]:
    def listed(names: Iterable[str | None]) -> TableCell | None:
        distinct = [name for name in dict.fromkeys(names) if name]
        return (
            TableCell(", ".join(distinct[:4]), f"and {len(distinct) - 4:,} more" * (len(distinct) > 4))
            if distinct
            else None
        )

    parts = {
        "hardware": "Timed on",
        "against": "Baseline",
        "torch": "torch",
        "cuda": "CUDA",
        "driver": "Driver",
        "sandbox": "Sandbox",
    }
    return [
        TableRow("Model", [listed(run.models) for run in runs]),
        *(
            TableRow(label, [listed(map(attrgetter(part), run.targets)) for run in runs])
            for part, label in parts.items()
        ),
        TableRow("Paid by", [TableCell(run.reward_formula, f"judge's rules {run.judge_rules}") for run in runs]),
        TableRow("Written by", [TableCell(run.kind, f"agent-env {run.version}") for run in runs]),
        TableRow("Started", [TableCell(run.created.replace("T", " ").replace("+00:00", " UTC")) for run in runs]),
        TableRow("Config hash", [TableCell(run.config_sha256[:12]) for run in runs]),
    ]
