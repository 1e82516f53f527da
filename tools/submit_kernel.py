"""The tool that has a kernel scored. It alone earns a reward."""

from pydantic import Field

from agent_env.jobs import ScoreJob
from agent_env.records import Verdict
from agent_env.tools.arguments import ToolArguments
from agent_env.tools.tool import Tool


class SubmitArguments(ToolArguments):
    kernel_code: str = Field(description="A whole Python file that defines ModelNew. Plain source, with no code fence.")


class SubmitKernel(Tool):
    name = "submit_kernel"
    description = "Compile a kernel, check it against the reference, and time it."
    arguments = SubmitArguments

    def job(self, arguments: SubmitArguments) -> ScoreJob:
        return ScoreJob(task=self.context.task, kernel_code=arguments.kernel_code)

    def feedback(self, arguments: SubmitArguments, result: Verdict) -> str:
        return "Submitted." if self.context.rules.one_shot else result.feedback

    @classmethod
    def usage(cls) -> str:
        return 'submit_kernel({"kernel_code": "<the whole Python file>"})'
