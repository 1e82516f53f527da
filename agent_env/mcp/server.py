"""The episode's prompt and tools, in the protocol's terms."""

import asyncio
import itertools
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from agent_env.episode import Step
from agent_env.errors import AgentEnvError
from agent_env.mcp.recorder import EpisodeRecorder
from agent_env.tools.get_gpu_specs import GetGpuSpecs
from agent_env.version import VERSION

log = logging.getLogger("agent_env")

PROGRESS_EVERY_S = 2.0
# Many clients cut a server's instructions or never show them, and tools are all that every client offers its model.
PROMPT_TOOL, PROMPT_HINT = GetGpuSpecs.name, "Its answer also holds the task and the rules."
PROMPT = types.Prompt(name="task", description="The kernel to write, and the rules that it is judged by.")

Context = ServerRequestContext[Any]


class EpisodeServer:
    def __init__(self, recorder: EpisodeRecorder) -> None:
        self._recorder = recorder
        self._prompt_text = "\n\n".join(message["content"] for message in recorder.episode.messages)
        # One thread, so that parallel calls are stored in the order in which they came.
        self._turns = ThreadPoolExecutor(1)
        self.failure: AgentEnvError | None = None

    async def serve(self) -> None:
        """Until standard input closes, and the call that is under way then has been stored."""
        server = Server(
            "agent-env",
            version=VERSION,
            instructions=f"Call {PROMPT_TOOL} first. {PROMPT_HINT}\n\n{self._prompt_text}",
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
        )
        # While this is open, whatever else is printed goes to standard error.
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
            await asyncio.to_thread(self._turns.shutdown)

    async def _list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_tool(**each["function"]) for each in self._recorder.episode.tools])

    async def _call_tool(self, context: Context, call: types.CallToolRequestParams) -> types.CallToolResult:
        # If the client gives up on a call that has begun, its thread still scores and stores it.
        running = asyncio.wrap_future(self._turns.submit(self._recorder.call, call.name, call.arguments or {}))
        try:
            step = await _with_progress(running, context)
        except AgentEnvError as error:
            self.failure = error
            log.error("%s failed: %s", call.name, error)
            return _result(f"Error: {error}", is_error=True)
        finally:
            running.cancel()
        if call.name == PROMPT_TOOL:
            return _result(step.observation, self._prompt_text)
        return _result(step.observation, is_error=step.is_error)

    async def _list_prompts(self, context: Context, _: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[PROMPT])

    async def _get_prompt(self, context: Context, wanted: types.GetPromptRequestParams) -> types.GetPromptResult:
        if wanted.name != PROMPT.name:
            raise MCPError(types.INVALID_PARAMS, f"The only prompt is {PROMPT.name!r}.")
        message = types.PromptMessage(role="user", content=types.TextContent(text=self._prompt_text))
        return types.GetPromptResult(messages=[message])


async def _with_progress(running: asyncio.Future[Step], context: Context) -> Step:
    """Progress is the protocol's way to hold off a client's timeout, and a first verdict can take minutes."""
    for progress in itertools.count():
        if running.done():
            break
        await context.session.report_progress(progress, message="Working")
        await asyncio.wait([running], timeout=PROGRESS_EVERY_S)
    return running.result()


def _tool(name: str, description: str, parameters: dict[str, Any]) -> types.Tool:
    described = f"{description} {PROMPT_HINT}" if name == PROMPT_TOOL else description
    return types.Tool(name=name, description=described, input_schema=parameters)


def _result(*texts: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=is_error)
