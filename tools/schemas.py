"""The tools as conversations know them: by name and schema."""

from collections.abc import Iterable
from typing import Any

from agent_env.tools.registry import DEFAULT
from agent_env.tools.submit_kernel import SubmitKernel
from agent_env.tools.tool import Tool

SUBMIT = SubmitKernel.name


def tool_schemas(tools: Iterable[type[Tool]] = DEFAULT) -> list[dict[str, Any]]:
    return [tool.schema() for tool in tools]
