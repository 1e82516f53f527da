"""The logs of coding agents, in which many rows are one transcript."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agent_env.tasks.rows import NOT_A_ROW, FileRow
from agent_env.transcripts.formats import claude_code, codex
from agent_env.transcripts.records import ParsedTranscript

Row = Mapping[str, Any]
# A log may begin with records that say nothing of who wrote it.
TELLING_ROWS = 8


class Agent(NamedTuple):
    is_row: Callable[[Any], bool]
    is_message: Callable[[Row], bool]
    starts_anew: Callable[[Row, Row], bool]
    """Whether a row begins another session than that of the last message, as in logs that were joined."""
    read: Callable[[list[FileRow], Path], ParsedTranscript]


AGENTS = [Agent(each.is_row, each.is_message, each.starts_anew, each.read_session) for each in (claude_code, codex)]


def agent_of(first_rows: Sequence[FileRow]) -> Agent | None:
    return next((agent for agent in AGENTS if any(agent.is_row(row.value) for row in first_rows)), None)


def sessions_in(rows: Iterable[FileRow], agent: Agent) -> Iterator[list[FileRow]]:
    session: list[FileRow] = []
    last: Row | None = None
    for row in rows:
        # What a program printed to standard error on the way is no damage.
        if row.problem and NOT_A_ROW in row.problem:
            continue
        if isinstance(row.value, Mapping):
            if last and agent.starts_anew(row.value, last):
                yield session
                session, last = [], None
            last = row.value if agent.is_message(row.value) else last
        session.append(row)
    yield session
