"""The one record behind every format, and what is said of it afterwards."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from agent_env.records import Pay, Record, Status, Task
from agent_env.runs.records import Outcome, Repair, StoredSubmission, Turn

Message = dict[str, Any]
MatchedBy = Literal["option", "map", "task_id", "reference", "signature", "names", "unmatched", "ambiguous"]


class Unreadable(Exception):
    """A record is not what its format calls for. The message says how."""


@dataclass
class ToolUse:
    """A call and what came of it, with what some logs record beside their messages."""

    message: int
    """The reply that made it, or that handed the work to a subagent."""
    id: str
    name: str
    arguments: dict[str, Any]
    folder: str = ""
    """The agent's working directory."""
    result: str | None = None
    failed: bool = False
    file: tuple[str, str] | None = None
    """The path and the whole text of the file that it read or changed, as it left it."""
    after_a_gap: bool = False
    """A part of the log before it is damaged, and may have held other calls."""


class Ending(Record):
    """How one of our own episodes ended, which scoring it again must not change."""

    outcome: Outcome = Field(description="`unmeasured` only where no verdict could make up for it")
    stop_reason: str
    detail: str = ""


class ParsedTranscript(Record):
    format: str
    messages: tuple[Message, ...] = Field(default=(), description="as Chat Completions has them")
    tools: tuple[dict[str, Any], ...] = ()
    model: str | None = None
    name: str | None = Field(default=None, description="its own `id` or `custom_id`")
    task_id: str | None = None
    task: Task | None = Field(default=None, description="where the format holds the task itself")
    inferred_by: str | None = Field(default=None, description="how an earlier rescoring came by the task")
    cut: str = Field(default="", description="what shows that it was cut off")
    submissions: tuple[StoredSubmission, ...] | None = Field(default=None, description="where the format lists them")
    verbatim: bool = Field(default=False, description="we recorded it, so bad indentation is the model's own")
    turns: tuple[Turn, ...] = ()
    uses: tuple[ToolUse, ...] = ()
    ending: Ending | None = None
    step: int | None = None
    score: float | None = None
    pay: Pay = "best"
    problem: str = Field(default="", description="why it can't be read")


class Entry(Record):
    """A transcript, and where it was found."""

    id: str
    source: str
    line: int | None = None
    transcript: ParsedTranscript


class Finding(Record):
    """What rescoring makes of one transcript."""

    id: str = Field(description="of its episode in the run")
    source: str = Field(description="its file")
    line: int | None
    format: str
    task_id: str | None
    matched_by: str | None
    evidence: str = Field(description="for the task, or the candidates if there are several")
    code: Literal["submission", "draft"] | None
    submissions: int = Field(description="a draft counts as one")
    repair: Repair | None = Field(description="the least sure among its submissions")
    unfinished: bool
    skipped: str | None = Field(description="`no_code`, `unmatched`, `ambiguous` or `unreadable`")
    detail: str
    statuses: tuple[Status, ...] = Field(description="one for each submission; none in a dry run")
    reward: float | None
