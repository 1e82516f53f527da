"""What a server keeps of its work in a run folder, if it was given one."""

from typing import Any

from pydantic import Field

from agent_env.episode import Episode, Submission
from agent_env.records import Pay, Record, Task, Verdict
from agent_env.runs.played import Message, Origin, stored_episode, stored_submission
from agent_env.runs.recorder import RunRecorder
from agent_env.sandbox.contract.control import control_task

# Beyond this, a reader of JSON may round it.
MOST_STEPS = 2**53


class TrainingLabels(Record):
    """What a client may say of its request, for the run that the server records."""

    step: int | None = Field(default=None, ge=0, lt=MOST_STEPS, description="the trainer's step")
    group: str | None = Field(default=None, max_length=128, description="shared by samples that are compared")

    def origin(self, **fields: Any) -> Origin:
        return Origin(step=self.step, group=self.group, **fields)


class Recording:
    def __init__(self, recorder: RunRecorder | None, pay: Pay) -> None:
        self._recorder, self._pay = recorder, pay

    async def keep_verdict(self, task: Task, code: str, origin: Origin, verdict: Verdict) -> None:
        # `doctor` sends the control, which no model wrote.
        if self._recorder and task != control_task():
            submission = Submission(kernel_code=code, verdict=verdict)
            await self._recorder.arecord((task, stored_submission(task, submission, origin)))

    async def keep_episode(
        self, episode: Episode, calls: list[Message], origin: Origin, stop: str, failure: str | None
    ) -> None:
        if self._recorder:
            conversation = [*episode.messages, *calls]
            stored = stored_episode(episode, conversation, origin, self._pay, stop=stop, failure=failure or "")
            await self._recorder.arecord((episode.task, stored))

    @property
    def is_on(self) -> bool:
        return self._recorder is not None
