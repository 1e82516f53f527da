"""The tools, as verl loads them from `tools.yaml`."""

from collections.abc import Iterable
from typing import Any, Literal
from weakref import WeakKeyDictionary

from pydantic import ValidationError
from verl.tools.base_tool import BaseTool
from verl.tools.schemas import OpenAIFunctionToolSchema, ToolResponse

from agent_env.errors import InputError
from agent_env.records import Record
from agent_env.runs.played import Message, Origin
from agent_env.tools.registry import ToolRegistry
from agent_env.tools.schemas import SUBMIT
from agent_env.trainers.episode import EpisodeOutcome, TrainerEpisode
from agent_env.trainers.prompts import unpack_task
from agent_env.trainers.recording import record_quietly
from agent_env.trainers.verl.reward import OUTCOME_FIELD
from agent_env.trainers.worker_env import shared_env

# verl creates and releases a tool around each call. Only its `agent_data` lasts as long as the episode.
_episodes: WeakKeyDictionary[Any, TrainerEpisode] = WeakKeyDictionary()


class ToolConfig(Record):
    type: Literal["native"] = "native"
    format: Literal[1] = 1
    tool: str
    reward: str
    env: dict[str, Any]
    record: str | None = None


class KernelTool(BaseTool):  # type: ignore[misc]
    def __init__(self, config: dict[str, Any], tool_schema: OpenAIFunctionToolSchema | None = None) -> None:
        try:
            self._config = ToolConfig.model_validate(config)
        except ValidationError as error:
            raise InputError(f"a kernel tool's config: {InputError.from_validation(error)}") from None
        self._env = shared_env(self._config.env, self._config.reward)
        # Not from the environment's settings, for which a server would be asked in every process that loads the tools.
        tools = ToolRegistry.adding(self._config.env.get("tools"))
        if not (tool := tools.find(self._config.tool)):
            raise InputError(f"a kernel tool's config: {self._config.tool!r} is none of {tools.names_in_words()}")
        self._schema = tool.schema()
        super().__init__(config, tool_schema)

    def get_openai_tool_schema(self) -> OpenAIFunctionToolSchema:
        return OpenAIFunctionToolSchema.model_validate(self._schema)

    async def execute(
        self, instance_id: str, parameters: Any, *, agent_data: Any, **_: Any
    ) -> tuple[ToolResponse, None, dict[str, Any]]:
        try:
            episode = self._episode_of(agent_data)
            observation = await episode.call(self._config.tool, parameters)
            _record(agent_data, episode.outcome())
        except Exception as error:
            # verl shows it to the model and plays on, so it would pass for an episode worth 0.
            _record(agent_data, EpisodeOutcome(reward=None, unmeasured_because=f"{self.name} failed with {error!r}"))
            raise
        return ToolResponse(text=observation), None, {}

    async def record(self, agent_data: Any, conversation: Iterable[Message], origin: Origin) -> None:
        """Once an episode has ended, also one in which no tool was called."""
        if self._config.record:
            await record_quietly(
                self._env,
                self._config.record,
                "verl",
                lambda: self._episode_of(agent_data).stored(conversation, origin),
            )

    def _episode_of(self, agent_data: Any) -> TrainerEpisode:
        if agent_data not in _episodes:
            packed = (agent_data.tools_kwargs or {}).get(SUBMIT, {}).get("create_kwargs", {}).get("task")
            _episodes[agent_data] = TrainerEpisode(self._env, unpack_task(packed))
        return _episodes[agent_data]


def _record(agent_data: Any, outcome: EpisodeOutcome) -> None:
    """An episode that was once unmeasured stays so."""
    earlier = agent_data.extra_fields.get(OUTCOME_FIELD)
    if not earlier or earlier["reward"] is not None:
        agent_data.extra_fields[OUTCOME_FIELD] = outcome.model_dump()
