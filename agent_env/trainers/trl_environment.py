"""An episode in the form that TRL takes: an object with a method for each tool."""

from collections.abc import Awaitable, Callable
from functools import cache
from inspect import Parameter, Signature
from typing import Any

from agent_env.env import KernelEnv, settings_of
from agent_env.tools.registry import ToolRegistry
from agent_env.tools.tool import Tool
from agent_env.trainers.episode import TrainerEpisode
from agent_env.trainers.prompts import unpack_task
from agent_env.trainers.recording import TrainerRecording


class TrlEnvironment:
    """TRL offers every public method of the class but `reset` to the model."""

    _episode: TrainerEpisode

    def __init__(self, env: KernelEnv, recording: TrainerRecording | None) -> None:
        self._env, self._recording = env, recording

    def reset(self, task: object = None, **_: Any) -> None:
        self._episode = TrainerEpisode(self._env, unpack_task(task))


def new_environment(env: KernelEnv, recording: TrainerRecording | None) -> TrlEnvironment:
    return _class_with(settings_of(env).tools)(env, recording)


@cache
def _class_with(tools: ToolRegistry) -> type[TrlEnvironment]:
    return type("KernelEnvironment", (TrlEnvironment,), {tool.name: _method_for(tool) for tool in tools})


def _method_for(tool: type[Tool]) -> Callable[..., Awaitable[str]]:
    """TRL makes the schema from a method's signature and docstring."""

    # Async because TRL runs a batch's async tools together, and its others one by one.
    async def method(environment: TrlEnvironment, /, **arguments: Any) -> str:
        return await environment._episode.call(tool.name, arguments)

    fields = tool.arguments.model_fields
    parameters = [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            annotation=field.annotation,
            default=Parameter.empty if field.is_required() else field.default,
        )
        for name, field in fields.items()
    ]
    # No field's name begins with an underscore.
    receiver = Parameter("_self", Parameter.POSITIONAL_ONLY)
    described = "".join(f"\n    {name}: {' '.join(str(field.description).split())}" for name, field in fields.items())
    method.__name__ = method.__qualname__ = tool.name
    method.__doc__ = tool.description + f"\n\nArgs:{described}" * bool(fields)
    method.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters} | {"return": str}
    method.__signature__ = Signature([receiver, *parameters], return_annotation=str)  # type: ignore[attr-defined]
    return method
