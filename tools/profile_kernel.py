"""The tool that says where a kernel's time goes, and why."""

from pydantic import Field

from agent_env.backward import has_backward
from agent_env.jobs import ProfileJob
from agent_env.records import Advice, ProfileResult
from agent_env.tools.advice import describe_advice
from agent_env.tools.arguments import ToolArguments
from agent_env.tools.diagnosis import diagnose
from agent_env.tools.feedback import describe_bound, describe_failure
from agent_env.tools.tool import Tool
from agent_env.tools.units import format_time


class ProfileArguments(ToolArguments):
    kernel_code: str = Field(description="A whole Python file that defines ModelNew, as for submit_kernel.")


class ProfileKernel(Tool):
    name = "profile_kernel"
    description = (
        "Profile ModelNew on the task's inputs: each kernel's time, what bounds it, and what to try. It doesn't check "
        "the results."
    )
    arguments = ProfileArguments
    budget = 4
    max_chars = 4000

    def job(self, arguments: ProfileArguments) -> ProfileJob:
        return ProfileJob(task=self.context.task, kernel_code=arguments.kernel_code)

    def feedback(self, arguments: ProfileArguments, result: ProfileResult) -> str:
        if result.status != "correct":
            return describe_failure(result.status, result.cause)
        if not result.call_us:
            return "It ended before it could be profiled."
        lines = [
            f"A call takes {format_time(result.call_us)} in a loop over the same inputs. A submission is timed on new "
            "ones, so it may take longer. The results were not checked."
        ]
        lines += describe_advice(Advice(times=result.times, resources=result.resources), self.context.device)
        if has_backward(self.context.task.source):
            # The bound is that of both passes.
            lines.append("This is the forward pass alone. A submission's time includes the backward pass.")
        elif result.bound:
            lines.append(describe_bound(result.bound, result.bound.call_us / result.call_us))
        if self.context.device == "cuda":
            lines += [bottleneck.text for bottleneck in diagnose(result)]
        if result.no_counters_because:
            lines.append(f"Nsight Compute gave no counters ({result.no_counters_because}), so other causes are unseen.")
        return "\n".join(lines)
