"""An environment in which a language model writes GPU kernels and is paid for them.

These names are the whole public API. Importing them imports neither torch nor docker.
"""

from agent_env.env import KernelEnv
from agent_env.episode import Episode, Step, Submission
from agent_env.errors import AgentEnvError, InputError, SetupError
from agent_env.records import Limits, Task, Verdict
from agent_env.rollouts.launch import rollout
from agent_env.rollouts.options import Endpoint, Policy
from agent_env.rollouts.summary import RolloutSummary
from agent_env.tasks.catalog import list_tasks, load_task
from agent_env.transcripts.records import Finding
from agent_env.transcripts.rescoring import preview_rescore, rescore
from agent_env.transcripts.summary import RescoreSummary

__all__ = [
    "AgentEnvError",
    "Endpoint",
    "Episode",
    "Finding",
    "InputError",
    "KernelEnv",
    "Limits",
    "Policy",
    "RescoreSummary",
    "RolloutSummary",
    "SetupError",
    "Step",
    "Submission",
    "Task",
    "Verdict",
    "list_tasks",
    "load_task",
    "preview_rescore",
    "rescore",
    "rollout",
]
