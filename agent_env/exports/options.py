"""What an export can be asked for."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, ValidationError, field_validator

from agent_env.errors import InputError
from agent_env.records import Record, Status

Format = Literal["reward", "sft", "dpo", "kto"]
Per = Literal["submission", "episode"]
Arguments = Literal["object", "string"]
Reasoning = Literal["reasoning_content", "reasoning", "thinking", "none"]
# A verdict's own noise is that of one process. Between processes, launch-bound kernels move by a few percent more.
MIN_GAP = 0.05
ONLY_KEPT_IN_REWARD = ("drafts", "ambiguous_repairs", "test_tasks")
ONLY_FOR = {"per": "reward", "min_gap": "dpo", "across_turns": "dpo"}


class Options(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    format: Format
    per: Per = "submission"
    reward: str = Field(description="the formula's name")
    tasks: tuple[str, ...] = Field(default=(), description="ids or glob patterns")
    models: tuple[str, ...] = Field(default=(), description="names or glob patterns")
    statuses: tuple[Status, ...] = ()
    min_speedup: float | None = Field(default=None, ge=0)
    min_reward: float | None = None
    min_own_share: float | None = Field(default=None, ge=0, le=1)
    min_bound_share: float | None = Field(default=None, ge=0, le=1)
    drafts: bool
    ambiguous_repairs: bool
    test_tasks: bool
    inferred_tasks: bool = True
    rebuilt: bool = True
    dedup: bool
    max_per_task: int | None = Field(default=None, gt=0)
    min_gap: float = Field(default=MIN_GAP, ge=0)
    across_turns: bool = False
    arguments: Arguments = "object"
    reasoning: Reasoning = "reasoning_content"

    @field_validator("tasks", "models", "statuses", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @classmethod
    def choose(cls, format: str, **given: object) -> Self:
        """An option that is None gets the format's default."""
        if unknown := given.keys() - cls.model_fields.keys():
            raise InputError(f"an export has no option {min(unknown)}")
        whole = format == "reward"
        defaults = {"format": format, "dedup": not whole} | dict.fromkeys(ONLY_KEPT_IN_REWARD, whole)
        try:
            options = cls.model_validate(defaults | {name: value for name, value in given.items() if value is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]} can't be {fault['input']!r}: {fault['msg']}") from None
        for name, owner in ONLY_FOR.items():
            if format != owner and getattr(options, name) != cls.model_fields[name].default:
                raise InputError(f"{name} is an option of the format {owner}, and not of {format}")
        return options
