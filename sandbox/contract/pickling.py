"""How a task's objects travel to a runner, which never sees the task."""

import inspect
import io
import pickle
import sys
from collections import namedtuple
from types import SimpleNamespace
from typing import Any

import torch

from agent_env.sandbox.contract.trees import SUBMISSION_MODULE, TASK_MODULE, holds_attributes


class HiddenTensor(Exception):
    """It would reach the runner before the clock starts, and what is written to it would go unchecked."""


def pickle_init_args(init_args: list[Any]) -> bytes:
    pickled = io.BytesIO()
    _InitArgsPickler(pickled).dump(init_args)
    return pickled.getvalue()


def pickle_places(places: list[Any]) -> bytes:
    pickled = io.BytesIO()
    _PlacesPickler(pickled).dump(places)
    return pickled.getvalue()


class _InitArgsPickler(pickle.Pickler):
    """An object of one of the task's classes, such as a config, travels as its attributes."""

    def reducer_override(self, value: Any) -> Any:
        if type(value).__module__ != TASK_MODULE:
            return NotImplemented
        attributes = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
        return SimpleNamespace, (), {name: each for name, each in attributes.items() if not inspect.ismethod(each)}


class _PlacesPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            raise HiddenTensor
        if type(value).__module__ != TASK_MODULE:
            return NotImplemented
        if isinstance(value, tuple):
            return _named_tuple, (type(value).__name__, value._asdict())  # type: ignore[attr-defined]
        return (_instance, (type(value).__name__, vars(value))) if holds_attributes(value) else NotImplemented


def _named_tuple(name: str, fields: dict[str, Any]) -> Any:
    return namedtuple(name, fields)(**fields)


def _instance(class_name: str, attributes: dict[str, Any]) -> Any:
    """Of the submission's class of that name, if it has one, so that it can bring the methods."""
    kind: Any = getattr(sys.modules.get(SUBMISSION_MODULE), class_name, SimpleNamespace)
    instance = kind.__new__(kind)
    vars(instance).update(attributes)
    return instance
