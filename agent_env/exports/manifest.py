"""What an export holds, what it left out, and why. Written beside it."""

from typing import Literal

from pydantic import Field

from agent_env.exports.options import Options
from agent_env.records import Record
from agent_env.runs.records import EXPORT_VERSION


class Dropped(Record):
    count: int
    why: str
    examples: tuple[str, ...] = Field(description="the first few, by run and episode")


class ExportTarget(Record):
    device: str
    hardware: str
    baseline: str = Field(description="the option that was chosen")
    baseline_mode: str
    tf32: bool = False
    rows: int


class Lengths(Record):
    p50: int
    p95: int
    max: int


class ExportedRun(Record):
    name: str
    kind: str
    created: str
    version: str
    judge_rules: int
    reward_formula: str = Field(description="that paid the run, whichever the rows have")
    episodes: int


class ExportManifest(Record):
    export_format: str
    export_version: int = EXPORT_VERSION
    file: str
    sha256: str
    created: str
    version: str = Field(description="of agent-env")
    runs: tuple[ExportedRun, ...]
    options: Options
    rows: int
    tasks: int
    counted_in: Literal["submissions", "episodes"] = Field(description="the unit of `dropped`")
    dropped: dict[str, Dropped]
    targets: tuple[ExportTarget, ...] = Field(description="of the rows that were timed")
    warnings: tuple[str, ...]
    labels: dict[str, int] | None = Field(description="the balance of a kto export")
    characters: Lengths | None = Field(description="of a row's conversation")
    largest_row_bytes: int = Field(description="as a line of JSON")
