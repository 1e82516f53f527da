"""A tool's arguments. Their schema and the checks of a call come from the same pydantic model."""

import json
from copy import deepcopy
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError

SHOWN_CHARS, SHOWN_FAULTS = 60, 3
SCALARS = (str, int, float, bool)


class ToolError(Exception):
    """Refuses a call. The message is shown to the model, so it says how to call the tool."""


class ToolArguments(BaseModel):
    """A subclass has a field for each argument, with a description."""

    model_config = ConfigDict(extra="forbid", strict=True)


Arguments = TypeVar("Arguments", bound=ToolArguments)


def parse_arguments(model: type[Arguments], given: object, usage: str) -> Arguments:
    """`given` is a dict, or the JSON text that a model wrote."""
    if not model.model_fields:
        return model()  # models send "", "null" or a made-up argument, and all mean the same
    try:
        return model.model_validate(json.loads(given or "{}") if isinstance(given, str) else given or {})
    except ValidationError as error:
        faults = [f"{str(e['loc'][0])[:SHOWN_CHARS] if e['loc'] else 'arguments'}: {e['msg']}" for e in error.errors()]
        faults = [fault.removesuffix(f" or instance of {model.__name__}") for fault in faults[:SHOWN_FAULTS]]
        raise ToolError(f"Wrong arguments ({'; '.join(faults)}). Call it as {usage}.") from None
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Call it as {usage}.") from None


def parameters_schema(model: type[ToolArguments]) -> dict[str, Any]:
    """A copy of its own for each caller, since an episode hands it to code that may change it."""
    return deepcopy(_generated_schema(model))


@cache
def _generated_schema(model: type[ToolArguments]) -> dict[str, Any]:
    """Pydantic generates it anew each time, and every episode and every row of a dataset asks."""
    schema = model.model_json_schema()
    properties = {name: _property_schema(field) for name, field in schema["properties"].items()}
    return {"required": [], **_without(schema, "title", "description"), "properties": properties}


def why_not_portable(model: type[ToolArguments]) -> str | None:
    """TRL needs a description of each argument and verl a plain type, and a tool must work with every trainer."""
    for name, field in model.model_fields.items():
        if not field.description:
            return f"its argument {name} needs a description"
        if field.validation_alias not in (None, name):
            return f"its argument {name} can't have an alias"
        if not _is_plain(_without_none(field.annotation)):
            return f"its argument {name} must be a str, int, float, bool or Literal, or a list of one, and may be None"
    return None


def _is_plain(annotation: Any) -> bool:
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return any(all(type(member) is scalar for member in members) for scalar in SCALARS)
    return _is_plain(members[0]) if origin is list and members else annotation in SCALARS


def _without_none(annotation: Any) -> Any:
    members = [member for member in get_args(annotation) if member is not NoneType]
    return members[0] if get_origin(annotation) in (Union, UnionType) and len(members) == 1 else annotation


def _property_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """verl refuses `anyOf`, and OpenAI's strict mode `default`."""
    plain = _without(schema, "title", "default", "anyOf")
    if "anyOf" not in schema:
        return plain
    (value,) = (member for member in schema["anyOf"] if member["type"] != "null")
    choices = [value["const"]] if "const" in value else value.get("enum")
    nullable = {"type": [value["type"], "null"]} | ({"enum": [*choices, None]} if choices else {})
    return _without(value, "const") | plain | nullable


def _without(schema: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in keys}
