"""`agent-env export`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agent_env.cli import common
from agent_env.exports.manifest import ExportManifest
from agent_env.exports.options import MIN_GAP, Arguments, Format, Per, Reasoning
from agent_env.exports.writing import export_run, is_parquet, manifest_path
from agent_env.formulas import DEFAULT

FILTERS, PAIRS, MESSAGES = "Filters", "Pairs, for dpo", "Messages"
# pyarrow 27 reads no line of JSON beyond 1 MB, and `datasets` lengthens lines on the way there.
LONG_LINE_BYTES = 800_000
Names = list[str] | None


def _filter(text: str, *flags: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(*flags, help=text, rich_help_panel=FILTERS, show_default=False)
    return option


def export(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN", help="Run folders.", readable=False)],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .jsonl or .parquet.", readable=False)],
    format: Annotated[Format, typer.Option(help="reward keeps every submission. The rest are TRL's.")] = "reward",
    per: Annotated[Per, typer.Option(help="What a row of the format reward is.")] = "submission",
    reward: common.OtherRewardOption = DEFAULT,
    tasks: Annotated[Names, _filter("Only this id or glob pattern. May be repeated.", "--task")] = None,
    models: Annotated[Names, _filter("Only this name or glob pattern. May be repeated.", "--model")] = None,
    statuses: Annotated[Names, _filter("Only this status. May be repeated.", "--status")] = None,
    min_speedup: Annotated[float | None, _filter("For a row, a chosen side, or a true label.")] = None,
    min_reward: Annotated[float | None, _filter("For a row, a chosen side, or a true label.")] = None,
    min_own_share: Annotated[float | None, _filter("The same, for the share of the work that its kernels do.")] = None,
    min_bound_share: Annotated[float | None, _filter("The same, for the bound's time over the kernel's.")] = None,
    drafts: Annotated[bool | None, _filter("Code never submitted. By default only in reward.")] = None,
    ambiguous_repairs: Annotated[bool | None, _filter("Guessed indentation. By default only in reward.")] = None,
    test_tasks: Annotated[bool | None, _filter("Tasks of the test split. By default only in reward.")] = None,
    inferred_tasks: Annotated[bool, _filter("Tasks found by signature or names. Kept by default.")] = True,
    rebuilt: Annotated[bool, _filter("Examples whose prompt or turn was rebuilt. Kept by default.")] = True,
    dedup: Annotated[bool | None, _filter("Keep each kernel once. By default in all but reward.")] = None,
    max_per_task: Annotated[int | None, _filter("At most this many rows for a task.")] = None,
    min_gap: Annotated[
        float, typer.Option(help="The least share by which two times differ, beside noise.", rich_help_panel=PAIRS)
    ] = MIN_GAP,
    across_turns: Annotated[
        bool, typer.Option("--across-turns", help="Also pair later submissions, as bare calls.", rich_help_panel=PAIRS)
    ] = False,
    arguments: Annotated[
        Arguments, typer.Option(help="object for chat templates, string for OpenAI's API.", rich_help_panel=MESSAGES)
    ] = "object",
    reasoning: Annotated[
        Reasoning, typer.Option(help="The key that holds it, or none to leave it out.", rich_help_panel=MESSAGES)
    ] = "reasoning_content",
    as_json: common.JsonOption = False,
) -> None:
    """Write a dataset from runs, and a manifest of what was left out."""
    with Console(stderr=True).status("Exporting"):
        manifest = export_run(
            runs,
            out,
            format,
            per=per,
            reward=reward,
            tasks=tasks,
            models=models,
            statuses=statuses,
            min_speedup=min_speedup,
            min_reward=min_reward,
            min_own_share=min_own_share,
            min_bound_share=min_bound_share,
            drafts=drafts,
            ambiguous_repairs=ambiguous_repairs,
            test_tasks=test_tasks,
            inferred_tasks=inferred_tasks,
            rebuilt=rebuilt,
            dedup=dedup,
            max_per_task=max_per_task,
            min_gap=min_gap,
            across_turns=across_turns,
            arguments=arguments,
            reasoning=reasoning,
        )
    if as_json:
        common.print_json(manifest.model_dump())
    else:
        _summarise(manifest, out)
    if not manifest.rows:
        typer.echo(f"Warning: {out} has no rows.", err=True)
    if manifest.largest_row_bytes > LONG_LINE_BYTES and not is_parquet(out):
        typer.echo("Warning: some lines may be too long for load_dataset. Use .parquet, or load_export.", err=True)


def _summarise(manifest: ExportManifest, out: Path) -> None:
    typer.echo(f"Wrote {out}. Rows: {manifest.rows:,}. Tasks: {manifest.tasks:,}.")
    if labels := manifest.labels:
        typer.echo(f"Labels: {labels['true']:,} true, {labels['false']:,} false.")
    if lengths := manifest.characters:
        typer.echo(f"Characters in a conversation: median {lengths.p50:,}, p95 {lengths.p95:,}, most {lengths.max:,}.")
    if manifest.dropped:
        typer.echo(f"Left out, in {manifest.counted_in}:")
    for reason, dropped in manifest.dropped.items():
        typer.echo(f"{dropped.count:>9,}  {reason}: {dropped.why}")
    typer.echo(f"Manifest: {manifest_path(out)}")
