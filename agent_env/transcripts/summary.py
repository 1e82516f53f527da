"""Counts of what became of the transcripts."""

from collections import Counter
from collections.abc import Iterable

from pydantic import Field

from agent_env.records import Record
from agent_env.transcripts.records import Finding


class RescoreSummary(Record):
    transcripts: int
    unfinished: int
    skipped: dict[str, int] = Field(description="transcripts, by the reason")
    submissions: int = Field(description="of the transcripts that are not skipped, drafts included")
    drafts: int
    repairs: dict[str, int] = Field(description="transcripts whose code was repaired, by how sure that is")
    statuses: dict[str, int] = Field(description="submissions, by their verdict")


def summarise(findings: Iterable[Finding]) -> RescoreSummary:
    totals, skipped, repairs, statuses = (Counter[str]() for _ in range(4))
    for finding in findings:
        totals.update(transcripts=1, unfinished=finding.unfinished)
        if finding.skipped:
            skipped[finding.skipped] += 1
            continue
        totals.update(submissions=finding.submissions, drafts=finding.code == "draft")
        statuses.update(finding.statuses)
        if finding.repair and finding.repair != "none":
            repairs[finding.repair] += 1
    return RescoreSummary(
        transcripts=totals["transcripts"],
        unfinished=totals["unfinished"],
        skipped=dict(skipped),
        submissions=totals["submissions"],
        drafts=totals["drafts"],
        repairs=dict(repairs),
        statuses=dict(statuses),
    )
