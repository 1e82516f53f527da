"""What the model sees: the prompt, the tools and their answers. These names are all that a new tool needs."""

from agent_env.jobs import CompileJob, Job, ProfileJob, RunJob, ScoreJob, ValidateJob
from agent_env.tools.arguments import ToolArguments, ToolError
from agent_env.tools.tool import Tool, ToolContext

__all__ = [
    "CompileJob",
    "Job",
    "ProfileJob",
    "RunJob",
    "ScoreJob",
    "Tool",
    "ToolArguments",
    "ToolContext",
    "ToolError",
    "ValidateJob",
]
