"""The protocol's bodies. A dataset's row may hold anything else, which is ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field

from agent_env.episode import Episode
from agent_env.records import Record, Task
from agent_env.serving.service import digest

Unmeasured = Annotated[
    Literal["error", "mask"],
    Field(description="What `/verify` gives an unmeasured episode: 424, or `mask_sample`. verifiers always gets 424."),
]


class RowFields(Record):
    kernel_task: str | Task | None = Field(default=None, description="the id of one of the server's tasks, or your own")
    prompt_sha256: str | None = Field(default=None, description="With one, the server's prompt must still be that.")


class DatasetRow(RowFields):
    """A line of a dataset."""

    task_id: str
    unmeasured: Unmeasured
    responses_create_params: dict[str, Any]

    @classmethod
    def of(cls, named: str | Task, episode: Episode, unmeasured: Unmeasured) -> Self:
        tools = [{"type": "function", **tool["function"], "strict": False} for tool in episode.tools]
        return cls(
            kernel_task=named,
            prompt_sha256=digest(episode.messages),
            task_id=episode.task.id,
            unmeasured=unmeasured,
            responses_create_params={"input": episode.messages, "tools": tools},
        )


class RowsRequest(Record):
    model_config = ConfigDict(extra="forbid")

    tasks: list[str | Task] = Field(max_length=10_000, description="ids of the server's tasks, or tasks of your own")
    unmeasured: Unmeasured = "error"


class Seed(RowFields):
    """An agent sends the row itself. An environment server names the session, and sends the row as `task_data`."""

    resources_session_id: str | None = Field(default=None, min_length=1)
    task_data: RowFields | None = None


class NamedSession(Record):
    resources_session_id: str = Field(min_length=1)


class Seeded(Record):
    resources_session_id: str | None = None


class RolloutBody(Record):
    responses_create_params: dict[str, Any]
    response: dict[str, Any]


class Verify(RolloutBody):
    """Clients send the row again. It says how to answer, since a lost session can't."""

    unmeasured: Unmeasured = "error"


class SessionResult(Record):
    reward: float = Field(description="The protocol has no null, so this is 0 and means nothing with `mask_sample`.")
    mask_sample: bool = False
    failure_kind: str | None = None
    failure_reason: str | None = None
    correct: bool = Field(default=False, description="whether any submission was")
    submissions: int = 0

    @classmethod
    def masked(cls, kind: str, reason: str) -> Self:
        return cls(reward=0.0, mask_sample=True, failure_kind=kind, failure_reason=reason)


class Verified(RolloutBody, SessionResult):
    pass
