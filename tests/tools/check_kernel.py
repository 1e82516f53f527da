"""A tool from outside the package. It imports only public names."""

from typing import Literal

from pydantic import Field

from agent_env.tools import ScoreJob, Tool, ToolArguments, ToolError


class CheckArguments(ToolArguments):
    kernel_code: str = Field(description="A whole Python file that defines ModelNew.")
    show: Literal["speedup", "cause"] | None = Field(default=None, description="What to show beside the status.")


class CheckKernel(Tool):
    name = "check_kernel"
    description = "Say whether a kernel is correct, without submitting it."
    arguments = CheckArguments
    budget = 2

    def job(self, arguments):
        if not arguments.kernel_code.strip():
            raise ToolError("kernel_code is empty.")
        return ScoreJob(task=self.context.task, kernel_code=arguments.kernel_code)

    def feedback(self, arguments, result):
        if arguments.show == "speedup" and result.speedup:
            return f"It is correct, at {result.speedup:.1f}x."
        return f"It is {result.status}." + f" {result.cause}" * (arguments.show == "cause")
