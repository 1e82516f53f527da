"""The two tools. Their schemas and the checks of their arguments come from the same models."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

SUBMIT = "submit_kernel"
SHOWN_CHARS = 60


class BadCall(Exception):
    """The message tells the model how to call the tool."""


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class GetGpuSpecs(Arguments):
    """Describe the device that scores your kernel: its limits, memory and software versions. Costs nothing."""


class SubmitKernel(Arguments):
    """Compile a kernel, check it against the reference, and time it."""

    kernel_code: str = Field(description="A whole Python file that defines ModelNew. Plain source, with no code fence.")


TOOLS: dict[str, type[Arguments]] = {"get_gpu_specs": GetGpuSpecs, SUBMIT: SubmitKernel}


def tool_schemas() -> list[dict[str, Any]]:
    """In the form of the Chat Completions API."""
    return [
        {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": _parameters(tool)}}
        for name, tool in TOOLS.items()
    ]


def _parameters(tool: type[Arguments]) -> dict[str, Any]:
    schema = tool.model_json_schema()
    properties = {name: _without(field, "title") for name, field in schema["properties"].items()}
    return {"required": [], **_without(schema, "title", "description"), "properties": properties}


def _without(schema: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in keys}


def parse_call(name: str, arguments: object) -> Arguments:
    """`arguments` is a mapping, or the JSON text that a model wrote."""
    if not isinstance(name, str) or name not in TOOLS:
        raise BadCall(f"There is no tool named {str(name)[:SHOWN_CHARS]!r}. The tools are {' and '.join(TOOLS)}.")
    if TOOLS[name] is GetGpuSpecs:
        return GetGpuSpecs()  # models send "", "null" or a made-up argument, and all mean the same
    usage = 'Call it as submit_kernel({"kernel_code": "<the whole Python file>"}).'
    try:
        return TOOLS[name].model_validate(
            json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {}
        )
    except ValidationError as error:
        faults = [f"{str(e['loc'][0])[:SHOWN_CHARS] if e['loc'] else 'arguments'}: {e['msg']}" for e in error.errors()]
        faults = [fault.removesuffix(f" or instance of {TOOLS[name].__name__}") for fault in faults[:3]]
        raise BadCall(f"Wrong arguments ({'; '.join(faults)}). {usage}") from None
    except (ValueError, RecursionError) as error:
        raise BadCall(f"The arguments are not valid JSON ({error}). {usage}") from None
