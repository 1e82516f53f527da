"""Describes the public surface of whichever `agent_env` is imported, as plain data.

Records are described by the paths of their fields, so the classes behind them may be renamed.
"""

import importlib
import inspect
import logging
import sys
from contextlib import contextmanager
from enum import Enum
from importlib.metadata import entry_points
from types import SimpleNamespace
from typing import Literal, get_args, get_origin
from unittest.mock import MagicMock, patch

import typer
from pydantic import BaseModel

MODULES = ("agent_env", "agent_env.trainers.trl", "agent_env.trainers.verl")
# Users are handed these, and never make one.
NOT_CONSTRUCTED = {"Episode", "KernelTool"}
VERL_MODULES = (
    "",
    ".experimental",
    ".experimental.agent_loop",
    ".experimental.agent_loop.agent_loop",
    ".experimental.agent_loop.tool_agent_loop",
    ".tools",
    ".tools.base_tool",
    ".tools.schemas",
    ".trainer",
    ".trainer.ppo",
    ".trainer.ppo.core_algos",
)


class BaseTool:
    def __init__(self, config, tool_schema):
        self.config, self.tool_schema = config, tool_schema or self.get_openai_tool_schema()
        self.name = self.tool_schema["function"]["name"]


@contextmanager
def stand_in_for_verl():
    """verl can't be installed beside the other tests' packages. `make test-verl` has the real one."""
    verl = MagicMock(BaseTool=BaseTool, ToolAgentLoop=object, ToolResponse=SimpleNamespace)
    verl.OpenAIFunctionToolSchema.model_validate = dict
    sys.modules.update(stand_ins := {f"verl{name}": verl for name in VERL_MODULES})
    try:
        yield verl
    finally:
        for name in [*stand_ins, *(name for name in sys.modules if name.startswith("agent_env.trainers.verl"))]:
            del sys.modules[name]


def exported():
    """Each exported object, by its dotted name."""
    with stand_in_for_verl():
        modules = map(importlib.import_module, MODULES)
        return {f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__}


def python_api():
    """What is true of each name, one fact to a string."""
    return {name: sorted(_facts_of(value)) for name, value in exported().items()}


def _facts_of(value):
    if not inspect.isclass(value):
        yield from _parameters("", value)
    elif issubclass(value, Exception):
        yield from (f"is a {base.__name__}" for base in value.__mro__)
    elif issubclass(value, BaseModel):
        yield from _members(value)
        yield from (f"field {path}" for path in fields(value.model_json_schema(mode="serialization")) if path)
        for name, field in value.model_fields.items():
            if not field.is_required():
                yield f"default {name}={field.get_default(call_default_factory=True, validated_data={})!r}"
    else:
        yield from _members(value)
        if value.__name__ not in NOT_CONSTRUCTED:
            yield from _parameters("", value)


def _members(cls):
    for name in dir(cls):
        if not name.startswith("_") and not hasattr(BaseModel, name) and not name.startswith("model_"):
            yield f"member {name}"
            if inspect.isfunction(method := getattr(cls, name)):
                yield from _parameters(name, method)


def _parameters(prefix, function):
    yield f"{prefix}() is {'async' if inspect.iscoroutinefunction(function) else 'not async'}"
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            yield f"{prefix}({each.kind.description})"
            continue
        yield f"{prefix}({each.name})"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{prefix}({each.name}) at {position}"
        if each.default is not each.empty:
            yield f"{prefix}({each.name}={each.default!r})"


def commands():
    """What is true of each command's arguments and options."""
    (script,) = entry_points(group="console_scripts", name="agent-env")
    log = logging.getLogger("agent_env")
    level = log.level
    with (
        patch.object(typer.Typer, "__call__", autospec=True) as call,
        patch.object(sys, "argv", ["agent-env"]),
        patch.object(log, "handlers", []),
    ):
        script.load()()
    log.setLevel(level)
    return dict(_commands_under("agent-env", typer.main.get_command(call.call_args.args[0])))


def _commands_under(name, command):
    yield name, sorted(_options_of(command))
    for word, child in getattr(command, "commands", {}).items():
        yield from _commands_under(f"{name} {word}", child)


def _options_of(command):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        for name in [f"argument {arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts:
            yield f"{name} takes {'no value' if getattr(each, 'is_flag', False) else 'a value'}"
            yield from (f"{name} takes {choice}" for choice in _choices_in(each.type_descriptor.annotation))
            if each.multiple or each.nargs == -1:
                yield f"{name} can be repeated"
            if each.envvar:
                yield f"{name} defaults to ${each.envvar}"
            if each.required:
                yield f"{name} is required"
            elif each.default is not None and each.default is not False:
                yield f"{name} defaults to {each.default}"


def _choices_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, Enum):
        return [each.value for each in annotation]
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in _choices_in(part)]


def routes(openapi):
    """The fields of each route's request and of its answers."""

    def fields_of(part):
        schema = part.get("content", {}).get("application/json", {}).get("schema", {})
        return fields(schema | {"components": openapi["components"]})

    return {
        f"{method.upper()} {path}": {
            "request": fields_of(operation.get("requestBody", {})),
            "answers": {status: fields_of(answer) for status, answer in operation["responses"].items()},
        }
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    }


def fields(document):
    """For each path into a JSON schema, the types and constants that it allows, and `required` if it is."""
    found = {}

    def visit(schema, path):
        allowed = found.setdefault(path, set())
        if "$ref" in schema:
            target = document
            for key in schema["$ref"].split("/")[1:]:
                target = target[key]
            return visit(target, path)
        constants = [schema["const"]] if "const" in schema else schema.get("enum", [])
        allowed.update(map(repr, constants) if constants else [schema["type"]] if "type" in schema else [])
        for choice in schema.get("anyOf", []) + schema.get("oneOf", []):
            visit(choice, path)
        for name, field in schema.get("properties", {}).items():
            visit(field, f"{path}.{name}")
            if name in schema.get("required", ()):
                found[f"{path}.{name}"].add("required")
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                visit(schema[key], f"{path}[]")

    visit(document, "")
    return {path: " ".join(sorted(allowed)) for path, allowed in found.items() if path or allowed}


def leaves(value, path=""):
    """The plain values in a JSON document, by their paths."""
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {where: leaf for key, child in children for where, leaf in leaves(child, f"{path}.{key}").items()}
