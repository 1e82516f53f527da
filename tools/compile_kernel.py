"""The tool that compiles a file without running it."""

from pydantic import Field

from agent_env.jobs import CompileJob
from agent_env.records import Assembly, CompileResult
from agent_env.tools.advice import describe_resources, short_name
from agent_env.tools.arguments import ToolArguments, ToolError
from agent_env.tools.feedback import describe_failure
from agent_env.tools.tool import Tool

SHOWN_KERNELS, SHOWN_WARNINGS, SHOWN_STOP_CHARS = 10, 4, 400
NOTHING = "Nothing was compiled: no call of load_inline was reached in the import or the constructor, and no launch."


class CompileArguments(ToolArguments):
    kernel_code: str = Field(description="A whole Python file, as for submit_kernel.")
    assembly: Assembly | None = Field(default=None, description="Show one kernel's PTX or SASS. By default neither.")
    kernel: str | None = Field(default=None, description="Part of that kernel's name. By default the first kernel.")
    first_line: int | None = Field(default=None, description="The line of the assembly to start at. By default 1.")


class CompileKernel(Tool):
    name = "compile_kernel"
    description = (
        "Compile a file without running it. Gives errors, warnings, and each kernel's registers, shared memory and "
        "spills, and on request its PTX or SASS."
    )
    arguments = CompileArguments
    budget = 8
    max_chars = 8000

    def job(self, arguments: CompileArguments) -> CompileJob:
        if arguments.assembly and self.context.device == "cpu":
            raise ToolError("The target is the CPU, which has no PTX or SASS. Leave out assembly.")
        return CompileJob(task=self.context.task, kernel_code=arguments.kernel_code, assembly=arguments.assembly)

    def feedback(self, arguments: CompileArguments, result: CompileResult) -> str:
        if result.status != "correct":
            return describe_failure(result.status, result.cause)
        lines = ["Compiled without errors. Nothing was run or checked." if result.compiled else NOTHING]
        if result.stopped_by:
            lines.append(f"With no device, the file got only as far as this:\n{result.stopped_by[:SHOWN_STOP_CHARS]}")
        lines += _first(SHOWN_WARNINGS, [f"Warning, {warning}" for warning in result.warnings])
        kernels = [f"- {short_name(each.name)}: {describe_resources(each)}" for each in result.resources]
        text = "\n".join([*lines, *_first(SHOWN_KERNELS, kernels)])
        if arguments.assembly and result.assembly:
            text += "\n" + _assembly(result.assembly, arguments, self.max_chars - len(text))
        return text


def _first(count: int, lines: list[str]) -> list[str]:
    return lines[:count] + [f"and {len(lines) - count} more"] * (len(lines) > count)


def _assembly(kernels: dict[str, str], arguments: CompileArguments, room: int) -> str:
    if "" in kernels:
        return kernels[""]
    if (name := next((name for name in kernels if (arguments.kernel or "") in name), None)) is None:
        return f"No kernel has that name. The kernels are {', '.join(map(short_name, kernels))}."
    lines = kernels[name].split("\n")
    first = min(max(1, arguments.first_line or 1), len(lines))
    # With room for the heading.
    shown = "\n".join([*lines[first - 1 :], ""])[: max(0, room - 200)].split("\n")[:-1]
    heading = f"{str(arguments.assembly).upper()} of {short_name(name)}, lines {first} to {first + len(shown) - 1}"
    return "\n".join([f"{heading} of {len(lines)}:", *shown])
