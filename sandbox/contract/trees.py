"""Nested inputs and outputs."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def map_leaves(tree: Any, kind: type[T], change: Callable[[T], Any]) -> Any:
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, list):
        return [map_leaves(item, kind, change) for item in tree]
    if isinstance(tree, tuple):
        return tuple(map_leaves(item, kind, change) for item in tree)
    if isinstance(tree, dict):
        return {key: map_leaves(item, kind, change) for key, item in tree.items()}
    return tree


def tensors_in(tree: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_leaves(tree, torch.Tensor, found.append)
    return found


def flatten_output(output: Any, leaves: list[torch.Tensor]) -> str:
    """Append the output's tensors to `leaves`, and return its structure as the feedback shows it."""
    if isinstance(output, torch.Tensor):
        leaves.append(output)
        return "Tensor"
    # A number travels as a tensor, so that it is taken on the clock like any other result.
    if isinstance(output, bool | int | float):
        leaves.append(torch.tensor(output, dtype=torch.float64 if isinstance(output, float) else None))
        return type(output).__name__
    # A C++ function that returns std::vector gives a list where the reference gives a tuple.
    if isinstance(output, list | tuple):
        return f"({', '.join([flatten_output(item, leaves) for item in output])})"
    if isinstance(output, dict):
        entries = [f"{key!r}: {flatten_output(output[key], leaves)}" for key in sorted(output, key=str)]
        return f"{{{', '.join(entries)}}}"
    return "None" if output is None else f"a {type(output).__name__}"


def is_dense(shape: tuple[int, ...], stride: tuple[int, ...]) -> bool:
    """Whether the elements fill one block of memory, in any order of the dimensions."""
    if len(shape) != len(stride) or any(not 0 <= step < 1 << 48 for step in stride):
        return False
    expected = 1
    for step, size in sorted(zip(stride, shape, strict=True)):
        if size != 1 and step != expected:
            return 0 in shape
        expected *= size
    return True
