"""The base of everything that watches or changes PyTorch's operators as they run."""

from functools import cache
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


def name_of(operator: Any) -> str:
    """The same for its form that works in place."""
    return str(operator.overloadpacket.__name__).removesuffix("_")


def takes_only_the_shape(name: str) -> bool:
    return name.endswith("_like") or name.startswith("new_")


def bind(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of an operator's arguments, by name and in order."""
    defaults = _defaults(func)
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


@cache
def _defaults(func: Any) -> dict[str, Any]:
    return {each.name: each.default_value for each in func._schema.arguments}


class OperatorMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import the compiler, which takes seconds
