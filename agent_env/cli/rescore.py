"""`agent-env rescore`."""

import json
import shutil
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from agent_env.cli import common
from agent_env.errors import InputError
from agent_env.formulas import DEFAULT
from agent_env.quoting import printable
from agent_env.transcripts.records import Finding
from agent_env.transcripts.rescoring import Rescoring
from agent_env.transcripts.summary import RescoreSummary, summarise

INTERRUPTED = 130
TASKS_HELP = "Tasks beside the built-in ones: a folder, or JSON Lines or Parquet of id and source. Can be repeated."
SUBMIT_HELP = "What the transcripts call the tool that submits, if not submit_kernel. Can be repeated."


@common.takes_scoring_options
def rescore(
    scoring: common.Scoring,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files and folders.", readable=False)],
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run folder. The same command resumes it.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be scored. Needs no GPU or compiler, and writes nothing.")
    ] = False,
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="The task of every transcript: an id or a file.")
    ] = None,
    tasks: Annotated[list[Path] | None, typer.Option(metavar="PATH", help=TASKS_HELP, readable=False)] = None,
    task_map: Annotated[
        Path | None, typer.Option("--map", metavar="FILE", help="Ties transcripts to task ids: JSON or CSV.")
    ] = None,
    reward: common.RewardOption = DEFAULT,
    submit_tools: Annotated[list[str] | None, typer.Option("--submit-tool", metavar="NAME", help=SUBMIT_HELP)] = None,
    as_json: common.JsonOption = False,
) -> None:
    """Score the code in old transcripts.

    Exits with 0 whatever the code earned, and also where transcripts were skipped or there was no GPU to run it on.
    Else 2 for a wrong path or option or if nothing can be read, 3 if this machine failed, and 4 if a task is unfit.
    """
    if not out and not dry_run:
        raise InputError("name the run folder with --out, or pass --dry-run")
    rescoring = Rescoring(paths, task, tasks or (), task_map, submit_tools or (), out)
    if dry_run:
        _show(rescoring.previewed(), as_json, "Nothing was scored or written.")
        return
    try:
        with scoring.open_env(reward=reward) as env:
            summary = _show(rescoring.scored(env, progress=True), as_json, f"The run is in {out}.")
    except KeyboardInterrupt:
        typer.echo("Interrupted. What was scored is kept, and the same command resumes the run.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    if "infra_error" in summary.statuses:
        raise typer.Exit(common.Exit.MACHINE)
    if "task_error" in summary.statuses:
        raise typer.Exit(common.Exit.TASK)


def _show(findings: Generator[Finding, None, None], as_json: bool, closing_words: str) -> RescoreSummary:
    with closing(findings):
        if as_json:
            return _show_json(findings)
        summary = summarise(_each_printed(findings))
    print(f"\n{_printable(f'{_describe_all(summary)} {closing_words}')}")
    return summary


def _show_json(findings: Iterable[Finding]) -> RescoreSummary:
    """Held in a file until the end: memory stays flat, and an error on the way leaves no half of a document."""
    with tempfile.SpooledTemporaryFile(1 << 20, "w+") as held:

        def each_held() -> Iterator[Finding]:
            for number, finding in enumerate(findings):
                held.write(f"{',' * bool(number)}\n  {json.dumps(finding.model_dump())}")
                yield finding

        summary = summarise(each_held())
        held.seek(0)
        sys.stdout.write(f'{{"summary": {summary.model_dump_json()}, "transcripts": [')
        shutil.copyfileobj(held, sys.stdout)
    print("\n]}")
    return summary


def _each_printed(findings: Iterable[Finding]) -> Iterator[Finding]:
    for finding in findings:
        print(_printable(_describe(finding)), flush=bool(finding.statuses))
        yield finding


def _describe(finding: Finding) -> str:
    place = f"{finding.id} (line {finding.line})" if finding.line else finding.id
    if finding.skipped == "unreadable":
        return f"{place}: skipped, unreadable: {finding.detail}"
    evidence = f" ({finding.evidence})" if finding.evidence else ""
    code = f"{finding.submissions} submissions" if finding.submissions > 1 else finding.code
    parts = [
        finding.format,
        f"{finding.task_id} by {finding.matched_by}{evidence}" if finding.task_id else finding.matched_by,
        f"{code}, repair {finding.repair}" if code else "no code",
        "unfinished" * finding.unfinished,
        "skipped" if finding.skipped else ", ".join(finding.statuses),
        f"reward {finding.reward:.3f}" if finding.reward is not None else "",
        finding.detail,
    ]
    return f"{place}: {' | '.join(filter(None, parts))}"


def _describe_all(summary: RescoreSummary) -> str:
    sentences = [
        f"Transcripts: {summary.transcripts:,}, of which {summary.unfinished:,} unfinished.",
        _counts("Skipped", summary.skipped),
        f"Submissions: {summary.submissions:,}, of which {summary.drafts:,} drafts.",
        _counts("Repairs", summary.repairs),
        _counts("Verdicts", summary.statuses),
        "Run it again on a GPU to measure those that are not_run." * ("not_run" in summary.statuses),
    ]
    return " ".join(filter(None, sentences))


def _counts(title: str, counts: Mapping[str, int]) -> str:
    return f"{title}: {', '.join(f'{count:,} {name}' for name, count in sorted(counts.items()))}." if counts else ""


def _printable(line: str) -> str:
    """File names and models' text may hold a terminal's escapes, or characters that its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(line).encode(encoding, "backslashreplace").decode(encoding)
