"""What a tool is: its schema, its job, its feedback and its budget."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from agent_env.jobs import Job
from agent_env.records import Device, EpisodeRules, Limits, Machine, Task
from agent_env.tools.arguments import ToolArguments, parameters_schema
from agent_env.tools.feedback import MAX_CHARS


@dataclass(frozen=True)
class ToolContext:
    """What a tool knows of its episode."""

    task: Task
    device: Device
    rules: EpisodeRules
    limits: Limits
    machine: Callable[[], Machine]
    """A function, since it may have to start a worker."""


class Tool(ABC):
    """Each episode makes an instance of its own. It runs in the caller's process, so only a job may run model code."""

    name: ClassVar[str]
    description: ClassVar[str]
    arguments: ClassVar[type[ToolArguments]] = ToolArguments
    budget: ClassVar[int]
    """Calls in one episode. The default tools have none: specs are free, and the rules count submissions."""
    max_chars: ClassVar[int] = MAX_CHARS
    """Its feedback is cut there."""

    def __init__(self, context: ToolContext) -> None:
        self.context = context

    def job(self, arguments: Any) -> Job[Any] | None:
        """What a worker is to do for this call, if anything. Raise `ToolError` to refuse it and spend nothing."""
        return None

    @abstractmethod
    def feedback(self, arguments: Any, result: Any) -> str:
        """The text for the model. `result` is the job's, or None without one."""

    @classmethod
    def has_job(cls) -> bool:
        return cls.job is not Tool.job

    @classmethod
    def usage(cls) -> str:
        """An example call, for the answer to a bad one."""
        required = [name for name, field in cls.arguments.model_fields.items() if field.is_required()]
        return f"{cls.name}({{{', '.join(f'{json.dumps(name)}: ...' for name in required)}}})"

    @classmethod
    def schema(cls) -> dict[str, Any]:
        """In the form of the Chat Completions API."""
        function = {"name": cls.name, "description": cls.description, "parameters": parameters_schema(cls.arguments)}
        return {"type": "function", "function": function}
