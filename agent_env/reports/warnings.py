"""What a reader must know before trusting a report's figures. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from agent_env.formulas import DEFAULT
from agent_env.reports.records import EpisodeWarning, Report, RunReport
from agent_env.runs.records import UNDER_WAY

NOTABLE_UNMEASURED_SHARE = 0.05


def warnings_for(runs: Sequence[RunReport], formula: str, damage: Mapping[str, str]) -> Iterator[str]:
    """`damage` says of each run what could not be read."""
    for run in runs:
        texts = filter(None, (*(each.text for each in run.episode_warnings), damage[run.name], *_of_one(run)))
        yield from (_of(run, runs, text) for text in texts)
    if len({run.judge_rules for run in runs}) > 1:
        each = "; ".join(f"{run.name} by version {run.judge_rules}" for run in runs)
        yield (
            f"These runs were judged by different rules, so neither their rates nor their rewards can be compared: "
            f"{each}. Rescore the older."
        )
    if formula == DEFAULT and len({run.reward_formula for run in runs}) > 1:
        each = "; ".join(f"{run.name} by {run.reward_formula}" for run in runs)
        yield f"These runs' rewards are of different kinds: {each}. Choose one formula with --reward."
    if len({frozenset(_targets(run)) for run in runs if run.targets}) > 1:
        each = "; ".join(f"{run.name} on {' and '.join(_targets(run))}" for run in runs if run.targets)
        yield f"These runs' speedups can't be compared: {each}."
    tasks = [{task.task_sha256 for task in run.tasks if task.scored} for run in runs if run.counts.scored]
    if tasks and (shared := set.intersection(*tasks)) != (every := set.union(*tasks)):
        yield f"These runs were scored on different tasks, and share {len(shared):,} of {len(every):,}."


def with_episodes(report: Report) -> list[tuple[str, int, EpisodeWarning | None]]:
    """Each of its warnings. One that leads to episodes comes with its run's number and its record."""
    leading: dict[str, tuple[int, EpisodeWarning | None]] = {
        _of(run, report.runs, each.text): (number, each)
        for number, run in enumerate(report.runs)
        for each in run.episode_warnings
    }
    found = ((text, leading.get(text, (0, None))) for text in report.warnings)
    return [(text, number, warning) for text, (number, warning) in found]


def _of(run: RunReport, runs: Sequence[RunReport], text: str) -> str:
    return f"{run.name}: {text}" if len(runs) > 1 else text


def _of_one(run: RunReport) -> Iterator[str]:
    counts = run.counts
    unmeasured = counts.unmeasured - run.unmeasured_because.get(UNDER_WAY, 0)
    if unmeasured > NOTABLE_UNMEASURED_SHARE * (attempted := counts.scored + unmeasured):
        yield (
            f"{unmeasured:,} of {attempted:,} episodes went unmeasured. Rates cover only the others, "
            "which may not be typical."
        )
    if not_run := run.unmeasured_because.get("not_run"):
        yield (
            f"For want of a GPU, {not_run:,} could not be run. Without one only failures are scored, "
            "so the rates are too low."
        )
    if len(targets := _targets(run)) > 1:
        yield f"Speedups of different kinds are pooled: {'; '.join(targets)}."
    # In an old transcript, calls in the text are just its format.
    if counts.calls_in_text and run.kind == "rollout":
        yield f"The model's server left tool calls unparsed ({counts.calls_in_text:,}). Check its tool-call parser."
    if any(target.sandbox == "none" for target in run.targets):
        yield "Some submissions ran with no sandbox, and could have tampered with their verdicts."


def _targets(run: RunReport) -> list[str]:
    return sorted({f"{target.hardware} against {target.against}" for target in run.targets})
