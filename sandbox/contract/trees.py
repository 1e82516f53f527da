"""Nested inputs and outputs."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Any, TypeVar

import torch

from agent_env.sandbox.contract.modules import SUBMISSION_MODULE as SUBMISSION_MODULE
from agent_env.sandbox.contract.modules import TASK_MODULE as TASK_MODULE

T = TypeVar("T")
Path = tuple[str, ...]
"""The steps from a tree to one of its parts, as Python spells them: `("[1]", "['k']", ".scale")`."""


def holds_attributes(tree: Any) -> bool:
    """Whether it is a plain object of the task's own, such as a cache or a dataclass."""
    if type(tree).__module__ in (TASK_MODULE, SUBMISSION_MODULE):
        return hasattr(tree, "__dict__") and not isinstance(tree, torch.nn.Module | Enum)
    return isinstance(tree, SimpleNamespace)


def map_leaves(tree: Any, kind: type[T], change: Callable[[T], Any]) -> Any:
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, list):
        return [map_leaves(item, kind, change) for item in tree]
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([map_leaves(item, kind, change) for item in tree])
    if isinstance(tree, dict):
        return {key: map_leaves(item, kind, change) for key, item in tree.items()}
    if holds_attributes(tree):
        changed = copy.copy(tree)
        vars(changed).update(map_leaves(vars(tree), kind, change))
        return changed
    return tree


def tensors_in(tree: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_leaves(tree, torch.Tensor, found.append)
    return found


def renewed(tree: Any) -> Any:
    """New containers and tensor objects over the same memory. A tensor that stands twice is still one object."""
    made: dict[int, torch.Tensor] = {}
    return map_leaves(tree, torch.Tensor, lambda tensor: made.setdefault(id(tensor), tensor.data))


def children_of(tree: Any) -> dict[str, Any] | None:
    """By the step that leads to each. None for a leaf."""
    if isinstance(tree, list | tuple):
        steps = [f".{name}" for name in getattr(tree, "_fields", ())] or [f"[{at}]" for at in range(len(tree))]
        return dict(zip(steps, tree, strict=True))
    if isinstance(tree, dict):
        return {f"[{key!r}]": item for key, item in tree.items()}
    return {f".{name}": item for name, item in vars(tree).items()} if holds_attributes(tree) else None


def leaves_by_path(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """In the order of `map_leaves`."""
    if (children := children_of(tree)) is None:
        yield path, tree
    for step, child in (children or {}).items():
        yield from leaves_by_path(child, (*path, step))


def part_at(tree: Any, path: Path) -> Any:
    """None if there is none."""
    for step in path:
        tree = (children_of(tree) or {}).get(step)
    return tree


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


def flatten_results(
    output: Any, arguments: Sequence[Any], replaced: Mapping[str, Path], leaves: list[torch.Tensor]
) -> str:
    """As `flatten_output`, followed by what a call left in those parts of its arguments that the reference replaces."""
    structure = flatten_output(output, leaves)
    for name, path in replaced.items():
        structure += f" with {flatten_output(part_at(arguments, path), leaves)} left in {name}"
    return structure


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
