"""An environment in which a language model writes GPU kernels and is paid for them.

These names and the modules `trl`, `verl` and `slime` in `trainers` are the whole public API.
Importing this module imports neither torch, docker nor openai.
"""

import importlib
from typing import TYPE_CHECKING, Any

from agent_env.env import KernelEnv
from agent_env.episode import Episode, Step, Submission
from agent_env.errors import AgentEnvError, InputError, SetupError
from agent_env.records import Limits, Task, Verdict
from agent_env.tasks.catalog import list_tasks, load_task

# What works on whole runs is imported at first use, so that a worker or a trainer never pays for it.
_MODULE_OF = {
    "capture_task": "capture.task",
    "export_run": "exports.writing",
    "filter_tasks": "curriculum",
    "load_export": "exports.loading",
    "report_run": "reports.building",
    "extract_kernel": "winners.extracting",
    "recheck_run": "winners.rechecking",
    "rollout": "rollouts.launch",
    "Endpoint": "rollouts.options",
    "Policy": "rollouts.options",
    "RolloutSummary": "rollouts.summary",
    "Finding": "transcripts.records",
    "preview_rescore": "transcripts.rescoring",
    "rescore": "transcripts.rescoring",
    "RescoreSummary": "transcripts.summary",
}
if TYPE_CHECKING:
    from agent_env.capture.task import capture_task
    from agent_env.curriculum import filter_tasks
    from agent_env.exports.loading import load_export
    from agent_env.exports.writing import export_run
    from agent_env.reports.building import report_run
    from agent_env.rollouts.launch import rollout
    from agent_env.rollouts.options import Endpoint, Policy
    from agent_env.rollouts.summary import RolloutSummary
    from agent_env.transcripts.records import Finding
    from agent_env.transcripts.rescoring import preview_rescore, rescore
    from agent_env.transcripts.summary import RescoreSummary
    from agent_env.winners.extracting import extract_kernel
    from agent_env.winners.rechecking import recheck_run
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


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
    "capture_task",
    "export_run",
    "extract_kernel",
    "filter_tasks",
    "list_tasks",
    "load_export",
    "load_task",
    "preview_rescore",
    "recheck_run",
    "report_run",
    "rescore",
    "rollout",
]
