"""The one interface between episodes and whatever does the scoring."""

from typing import Protocol

from agent_env.jobs import Job, Result
from agent_env.records import Machine, Task, Verdict


class Scorer(Protocol):
    """Safe to call from many threads."""

    @property
    def capacity(self) -> int:
        """How many submissions at once keep it busy."""

    def machine(self) -> Machine: ...

    def run(self, job: Job[Result]) -> Result: ...

    def score(self, task: Task, code: str) -> Verdict: ...

    def validate(self, task: Task) -> Verdict:
        """The verdict of the task's own reference: `correct`, or why the task can't be scored."""

    def close(self) -> None: ...
