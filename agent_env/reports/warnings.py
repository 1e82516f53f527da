"""What a reader must know before trusting a report's figures. Pure."""

from collections.abc import Iterator, Sequence

from agent_env.reports.records import RunReport

NOTABLE_UNMEASURED_SHARE = 0.05


def warnings_for(runs: Sequence[RunReport]) -> Iterator[str]:
    for run in runs:
        yield from (f"{run.name}: {text}" if len(runs) > 1 else text for text in _of_one(run))
    if len({frozenset(_targets(run)) for run in runs if run.targets}) > 1:
        each = "; ".join(f"{run.name} on {' and '.join(_targets(run))}" for run in runs if run.targets)
        yield f"These runs' speedups can't be compared: {each}."
    tasks = [{task.task_sha256 for task in run.tasks if task.scored} for run in runs if run.counts.scored]
    if tasks and (shared := set.intersection(*tasks)) != (every := set.union(*tasks)):
        yield f"These runs were scored on different tasks, and share {len(shared):,} of {len(every):,}."


def _of_one(run: RunReport) -> Iterator[str]:
    counts = run.counts
    if counts.unmeasured > NOTABLE_UNMEASURED_SHARE * (attempted := counts.scored + counts.unmeasured):
        yield (
            f"{counts.unmeasured:,} of {attempted:,} episodes went unmeasured. Rates cover only the others, "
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
