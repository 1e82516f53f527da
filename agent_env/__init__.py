"""An environment in which a language model writes GPU kernels and is paid for them.

These names are the whole public API. Importing them imports neither torch nor docker.
"""

from agent_env.env import KernelEnv
from agent_env.episode import Episode, Step, Submission
from agent_env.errors import AgentEnvError, InputError, SetupError
from agent_env.records import Limits, Task, Verdict
from agent_env.tasks.catalog import list_tasks, load_task

__all__ = [
    "AgentEnvError",
    "Episode",
    "InputError",
    "KernelEnv",
    "Limits",
    "SetupError",
    "Step",
    "Submission",
    "Task",
    "Verdict",
    "list_tasks",
    "load_task",
]
