"""The tool that runs a model's own script on the device."""

from pydantic import Field

from agent_env.jobs import RunJob
from agent_env.records import ScriptResult
from agent_env.sandbox.contract.rules import SCRIPT_S, SCRIPT_STALL_S
from agent_env.tools.arguments import ToolArguments
from agent_env.tools.feedback import MAX_CHARS, describe_failure
from agent_env.tools.tool import Tool

CUT = "[the start is cut]\n"


class RunArguments(ToolArguments):
    code: str = Field(description="A whole Python script. Plain source, with no code fence.")


class RunPython(Tool):
    name = "run_python"
    description = (
        f"Run a Python script on the device, for at most {SCRIPT_S:g} s, and see the end of what it prints. It can "
        "build kernels as a submission does, and `from task import Model, get_inputs, get_init_inputs` gives the "
        "reference, whose tensors you move to the device yourself. It starts again after each new build, and nothing "
        f"is kept between calls. A single wait for kernels may take {SCRIPT_STALL_S:g} s."
    )
    arguments = RunArguments
    budget = 8
    max_chars = 4000

    def job(self, arguments: RunArguments) -> RunJob:
        return RunJob(task=self.context.task, kernel_code=arguments.code)

    def feedback(self, arguments: RunArguments, result: ScriptResult) -> str:
        ending = "It ran to its end." if result.status == "correct" else describe_failure(result.status, result.cause)
        if not result.output:
            return ending + " It printed nothing." * (result.status == "correct")
        heading = f"{ending[:MAX_CHARS]}\nIt printed:\n"
        room = self.max_chars - len(heading) - len(CUT)
        return heading + CUT * (len(result.output) > room) + result.output[-room:]
