"""What a run folder holds. Each reward is stored with its measurements, so another formula needs no GPU."""

from typing import Any, Final, Literal, Self

from pydantic import Field

from agent_env.records import CallCost, Pay, Record, Verdict

# Of the rows that a run is exported as. Here, since `exports` writes them and `transcripts` reads them.
EXPORT_VERSION: Final = 1
Repair = Literal["none", "unique", "ambiguous"]
# Values of `matched_by` that rest on likeness, and so can name a near twin of the task.
INFERRED = ("signature", "names")
Outcome = Literal["measured", "unmeasured", "skipped"]
# The stop reason of an episode that a server still holds, or held when it stopped.
UNDER_WAY: Final = "under_way"
# These end an episode before the model is done with it, so no verdict can tell what it would have earned.
SERVERS_FAULT = ("call_in_text", "api_error")
NOT_THE_MODELS_FAULT = (*SERVERS_FAULT, "scorer_error", "task_error")


class Manifest(Record):
    """`run.json`."""

    format: Literal[1, 2] = 2
    kind: str = Field(description="the command that wrote it")
    created: str
    version: str
    judge_rules: int = Field(description="the version of the rules that its submissions were judged by")
    reward_formula: str = Field(description="the name of the formula that paid them")
    config: dict[str, Any] = Field(description="all that shapes the episodes, and never a key")

    def baseline_of(self, verdict: Verdict) -> str:
        """The option that was chosen. Under `best` the mode differs by task, and the speedups are still of one kind."""
        return str(self.config.get("rules", {}).get("baseline") or verdict.baseline_mode or "eager")


class StoredSubmission(Record):
    kernel_code: str = Field(description="as it was scored")
    verdict: Verdict | None = Field(default=None, description="None if there was no task to score it on")
    message: int | None = Field(default=None, description="the index of the assistant's message that holds it")
    call_id: str | None = None
    draft: bool = Field(default=False, description="taken from the text, and never submitted")
    repair: Repair = "none"
    original_code: str | None = Field(default=None, description="before the repair, if there was one")


class Turn(Record):
    """One reply of the model."""

    message: int
    finish_reason: str | None = None
    cut: bool = Field(default=False, description="it reached a limit on tokens, so none of its calls was run")
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    generation_s: float | None = None
    prompt_token_ids: tuple[int, ...] | None = None
    token_ids: tuple[int, ...] | None = None
    extends_previous: bool | None = Field(
        default=None, description="whether its prompt's ids begin with the prompt and the reply of the turn before"
    )
    logprobs: tuple[float, ...] | None = None
    malformed_calls: tuple[str, ...] = Field(default=(), description="arguments as written, where `messages` has {}")
    calls_in_text: int = Field(default=0, description="tool calls that the server left unparsed")
    reasoning_items: tuple[dict[str, Any], ...] = Field(default=(), description="as the Responses API gave them")
    tool_costs: tuple[CallCost, ...] = Field(default=(), description="of its calls of added tools")

    def with_cost(self, cost: CallCost | None) -> Self:
        return self.model_copy(update={"tool_costs": (*self.tool_costs, cost)}) if cost else self


class StoredEpisode(Record):
    id: str
    group_id: str = Field(description="shared by the episodes of one task and prompt")
    task_id: str | None = None
    task_sha256: str | None = None
    model: str | None = None
    messages: tuple[dict[str, Any], ...] = Field(default=(), description="as Chat Completions has them")
    tools: tuple[dict[str, Any], ...] = ()
    turns: tuple[Turn, ...] = ()
    submissions: tuple[StoredSubmission, ...] = ()
    pay: Pay = "best"
    stop_reason: str
    detail: str = ""
    outcome: Outcome = Field(
        description="`unmeasured` is our failure, which resuming redoes. `skipped` is an input with nothing to score."
    )
    source: str | None = Field(default=None, description="the transcript's file")
    source_line: int | None = None
    source_format: str | None = None
    source_task_id: str | None = Field(default=None, description="the task that the transcript named, known or not")
    source_step: int | None = Field(default=None, description="the training step, by the trainer or the transcript")
    source_score: float | None = Field(default=None, description="what it had earned before it was rescored")
    matched_by: str | None = Field(default=None, description="how the task was found, for a transcript")
    match_evidence: str = ""
    recorded_at: float | None = Field(default=None, description="by a server or a trainer, in seconds since 1970")
