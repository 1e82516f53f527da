"""The tools of an environment, from which episodes and every adapter take theirs."""

import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from agent_env.errors import InputError
from agent_env.tools.arguments import ToolArguments, why_not_portable
from agent_env.tools.compile_kernel import CompileKernel
from agent_env.tools.get_gpu_specs import GetGpuSpecs
from agent_env.tools.profile_kernel import ProfileKernel
from agent_env.tools.run_python import RunPython
from agent_env.tools.submit_kernel import SubmitKernel
from agent_env.tools.tool import Tool

ToolName = str | type[Tool]
"""A built-in tool's name, `module:attribute`, or the class itself."""

DEFAULT: tuple[type[Tool], ...] = (GetGpuSpecs, SubmitKernel)
# Those that can be asked for by name. A new one is a module beside this one, listed here.
BUILT_IN: tuple[type[Tool], ...] = (*DEFAULT, CompileKernel, RunPython, ProfileKernel)
# A name is also a method for TRL, a path for NeMo Gym and a function for hosted APIs.
VALID_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
TRL_METHODS = ("reset", "get_reward")
SERVER_PATHS = ("seed_session", "verify", "close_session", "aggregate_metrics", "reverify_mode", "health", "metrics")
RESERVED = (*TRL_METHODS, *SERVER_PATHS, "docs")


@dataclass(frozen=True)
class ToolRegistry:
    """The default tools, then those that were added."""

    added: tuple[type[Tool], ...] = ()

    @classmethod
    def adding(cls, tools: Iterable[ToolName] | None) -> Self:
        """Imports what it is given, so never give it a name from a request or a stored run. `find` is for those."""
        if isinstance(tools, str) or not isinstance(tools, Iterable | None):
            raise InputError(f"tools must be a list, and is {tools!r}")
        registry = cls()
        for tool in map(_load, tools or ()):
            if other := registry.find(tool.name):
                twice = f"the tool {tool.name} is {'there by default' if other in DEFAULT else 'added twice'}"
                clash = f"two tools are named {tool.name}: {_path_of(other)} and {_path_of(tool)}"
                raise InputError(twice if other is tool else clash)
            registry = cls((*registry.added, tool))
        return registry

    def __iter__(self) -> Iterator[type[Tool]]:
        return iter((*DEFAULT, *self.added))

    def find(self, name: object) -> type[Tool] | None:
        return next((tool for tool in self if tool.name == name), None)

    @property
    def budgets(self) -> dict[str, int]:
        """Of the added tools."""
        return {tool.name: tool.budget for tool in self.added}

    def names_in_words(self) -> str:
        *others, last = (tool.name for tool in self)
        return f"{', '.join(others)} and {last}"

    def import_names(self) -> list[str]:
        """What another process passes to `adding`, to get the same tools."""
        return [tool.name if tool in BUILT_IN else _importable_path_of(tool) for tool in self.added]


def _load(named: ToolName) -> type[Tool]:
    tool = _resolve(named) if isinstance(named, str) else named
    if not (isinstance(tool, type) and issubclass(tool, Tool)):
        raise InputError(f"the tool {named!r} is not a subclass of agent_env.tools.Tool")
    if tool not in DEFAULT and (fault := _fault_of(tool)):
        raise InputError(f"can't add the tool {_path_of(tool)}: {fault}")
    return tool


def _resolve(name: str) -> object:
    built_in = {tool.name: tool for tool in BUILT_IN}
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise InputError(
            f"no tool is named {name!r}. Those built in are {', '.join(built_in)}. Name your own as module:attribute."
        )
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # the user's own module
        hint = ". Is its folder on PYTHONPATH?" * isinstance(error, ModuleNotFoundError)
        raise InputError(f"can't load the tool {name}: {type(error).__name__}: {error}{hint}") from error


def _fault_of(tool: type[Tool]) -> str | None:
    name, description, budget = (getattr(tool, member, None) for member in ("name", "description", "budget"))
    if not isinstance(name, str) or not VALID_NAME.fullmatch(name):
        return f"its name must be a letter and up to 63 letters, digits or underscores, and is {name!r}"
    if name in RESERVED:
        return f"TRL or the server has its own use for the name {name}"
    if not isinstance(description, str) or not description.strip():
        return "it needs a description"
    if type(budget) is not int or budget < 1:
        return f"its budget must be a whole number of calls above 0, and is {budget!r}"
    if inspect.isabstract(tool):
        return f"it must define {', '.join(sorted(tool.__abstractmethods__))}"
    if not (isinstance(tool.arguments, type) and issubclass(tool.arguments, ToolArguments)):
        return "its arguments must be a subclass of agent_env.tools.ToolArguments"
    return why_not_portable(tool.arguments)


def _path_of(tool: type[Tool]) -> str:
    return f"{tool.__module__}:{tool.__qualname__}"


def _importable_path_of(tool: type[Tool]) -> str:
    path = _path_of(tool)
    if tool.__module__ == "__main__" or "<locals>" in path or _resolve(path) is not tool:
        raise InputError(f"other processes can't import the tool {path}. Define it at the top level of a module.")
    return path
