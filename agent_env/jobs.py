"""What an executor can be asked to do. Transports, routing and retries treat every kind of job alike."""

from typing import Generic, TypeVar

from agent_env.records import Record, Task, Verdict

Result = TypeVar("Result", bound=Record)


class Job(Record, Generic[Result]):
    task: Task


class ScoreJob(Job[Verdict]):
    """Build, check and time a submission."""

    kernel_code: str


class ValidateJob(Job[Verdict]):
    """The verdict of the task's own reference: `correct`, or why the task can't be scored."""
