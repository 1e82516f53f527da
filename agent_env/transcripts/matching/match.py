"""The answer to which task a transcript is about."""

from collections.abc import Sequence
from typing import NamedTuple

from agent_env.records import Task
from agent_env.transcripts.records import MatchedBy

SHOWN = 5


class Match(NamedTuple):
    task: Task | None
    by: MatchedBy
    evidence: str


def ambiguous(reason: str, tasks: Sequence[Task]) -> Match:
    shown = ", ".join(task.id for task in tasks[:SHOWN])
    return Match(None, "ambiguous", f"{reason}: {shown}" + ", ..." * (len(tasks) > SHOWN))
