"""The tool that describes the device."""

from agent_env.tools.arguments import ToolArguments
from agent_env.tools.prompt import describe_machine
from agent_env.tools.tool import Tool


class GetGpuSpecs(Tool):
    name = "get_gpu_specs"
    description = (
        "Describe the device that scores your kernel: its limits, memory and software versions. Costs nothing."
    )

    def feedback(self, arguments: ToolArguments, result: None) -> str:
        return describe_machine(self.context.machine(), self.context.device)
