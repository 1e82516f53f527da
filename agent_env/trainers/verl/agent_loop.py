"""verl's tool loop, which records its episodes, and is safe from a call that would raise in it.

verl drops such an episode, which would so escape its 0.
"""

from typing import Any

from verl.experimental.agent_loop.tool_agent_loop import ToolAgentLoop

from agent_env.runs.played import Origin
from agent_env.tools.schemas import SUBMIT
from agent_env.trainers.verl.tool import KernelTool

AGENT_NAME = "kernel_agent"


class KernelAgentLoop(ToolAgentLoop):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.tool_parser: Any = _ParserOfValidNames(self.tool_parser)

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        output = await super().run(sampling_params, **row)
        if isinstance(tool := self.tools.get(SUBMIT), KernelTool):
            step, group = row.get("global_steps"), row.get("uid")
            origin = Origin(step=None if step is None else int(step), group=None if group is None else str(group))
            await tool.record(self._agent_data, map(self._without_the_end_token, self._agent_data.messages), origin)
        return output

    def _without_the_end_token(self, message: dict[str, Any]) -> dict[str, Any]:
        """verl leaves it in a reply's text, where a chat template would add a second."""
        if message["role"] != "assistant":
            return message
        return message | {"content": message["content"].removesuffix(self.tokenizer.eos_token or "")}

    async def _handle_pending_state(self, agent_data: Any, sampling_params: dict[str, Any]) -> Any:
        """verl makes a loop for each episode, and `run` keeps its conversation to itself."""
        self._agent_data = agent_data
        return await super()._handle_pending_state(agent_data, sampling_params)


class _ParserOfValidNames:
    """verl quotes an unknown tool's name in its answer, and no tokenizer takes half of a surrogate pair."""

    def __init__(self, parser: Any) -> None:
        self._parser = parser

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)

    async def extract_tool_calls(self, *args: Any, **kwargs: Any) -> tuple[str, list[Any]]:
        content, calls = await self._parser.extract_tool_calls(*args, **kwargs)
        for call in calls:
            call.name = call.name.encode(errors="backslashreplace").decode()
        return content, calls
