"""How a judge gives up on a task."""

from agent_env.records import Failure


class UnfitTask(Failure):
    def __init__(self, cause: str) -> None:
        super().__init__("task_error", cause, "task")
