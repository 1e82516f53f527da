"""The columns of every export. A stored format: within a version, columns are only ever added.

No column holds a verdict's seeds. A worker keeps a task's weights for as long as it lives, so a model trained on their
seed could know them.
"""

from typing import Any

from agent_env.records import Record
from agent_env.runs.records import EXPORT_VERSION

Message = dict[str, Any]


class ExportRow(Record):
    export_format: str
    export_version: int = EXPORT_VERSION
    task_id: str | None
    task_sha256: str | None
    split: str | None
    device: str | None
    hardware: str | None
    baseline: str | None
    baseline_mode: str | None
    judge_rules: int
    reward_formula: str
    # As text, which TRL decodes: Arrow would merge the tools' parameters into one shape.
    tools: str


class OriginColumns(Record):
    run: str
    episode_id: str
    group_id: str
    model: str | None
    source: str | None
    source_path: str | None
    source_line: int | None
    matched_by: str | None
    inferred_task: bool
    source_step: int | None
    source_score: float | None


class ResultColumns(Record):
    kernel_code: str | None
    status: str | None
    speedup: float | None
    speedup_over_eager: float | None
    bound_share: float | None
    left_share: float | None
    own_share: float | None
    reward: float | None
    draft: bool
    repair: str


class SubmissionRow(ResultColumns, OriginColumns, ExportRow):
    export_format: str = "reward"
    submission: int
    correct: bool | None
    episode_reward: float | None
    stop_reason: str
    feedback: str | None
    kernel_us: float | None
    kernel_noise_us: float | None
    baseline_us: float | None
    baseline_noise_us: float | None
    library_share: float | None
    sandbox: str | None
    scorer_version: str
    original_code: str | None
    task_source: str | None
    messages: list[Message]


class SubmissionCell(ResultColumns):
    message: int | None
    original_code: str | None


class ToolCostCell(Record):
    name: str
    status: str | None
    total_s: float
    queue_s: float
    device_s: float | None


class TurnCell(Record):
    message: int
    submissions: int
    reward: float | None
    finish_reason: str | None
    cut: bool
    prompt_token_ids: list[int] | None
    token_ids: list[int] | None
    logprobs: list[float] | None
    extends_previous: bool | None
    tool_costs: list[ToolCostCell]


class EpisodeRow(ResultColumns, OriginColumns, ExportRow):
    export_format: str = "reward_episode"
    outcome: str
    stop_reason: str
    pay: str
    scorer_version: str
    task_source: str | None
    messages: list[Message]
    turns: list[TurnCell]
    submissions: list[SubmissionCell]


class TrainingRow(ResultColumns, OriginColumns, ExportRow):
    submission: int
    rebuilt: bool


class SftRow(TrainingRow):
    export_format: str = "sft"
    messages: list[Message]


class KtoRow(TrainingRow):
    export_format: str = "kto"
    prompt: list[Message]
    completion: list[Message]
    label: bool


class PairSide(ResultColumns, OriginColumns):
    submission: int
    rebuilt: bool


class DpoRow(ExportRow):
    export_format: str = "dpo"
    prompt: list[Message]
    chosen: list[Message]
    rejected: list[Message]
    chosen_info: PairSide
    rejected_info: PairSide


ROWS: dict[str, type[ExportRow]] = {
    row.model_fields["export_format"].default: row for row in (SubmissionRow, EpisodeRow, SftRow, KtoRow, DpoRow)
}
