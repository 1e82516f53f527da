"""One call's inputs: drawn by the task, varied by us, and packed as the arena holds them."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from agent_env.sandbox.contract.arena import place_at, round_up, tensor_at
from agent_env.sandbox.contract.messages import TensorPlace
from agent_env.sandbox.contract.rules import LARGE_SCALE, SMALL_SCALE
from agent_env.sandbox.contract.trees import map_leaves, tensors_in

SAMPLE = 4096


@dataclass(frozen=True)
class Change:
    signed: bool = False
    scale: float = 1.0

    def __str__(self) -> str:
        return " and ".join(["mixed signs"] * self.signed + [f"scaled by {self.scale:g}"] * (self.scale != 1))


UNCHANGED = Change()
# In the order in which they are handed to the inputs. An input that can't have signs still gets the scales.
SIGNED_CHANGES = (Change(signed=True), Change(True, LARGE_SCALE), Change(True, SMALL_SCALE))
UNSIGNED_CHANGES = (UNCHANGED, Change(False, LARGE_SCALE), Change(False, SMALL_SCALE))

Variant = tuple[Change, ...]
"""A change for each input tensor."""


def describe_variant(variant: Variant) -> str:
    changes = [
        f"input tensor {number} {'with ' * c.signed}{c}" for number, c in enumerate(variant, 1) if c != UNCHANGED
    ]
    return ", ".join(changes) or "as get_inputs() draws them"


@dataclass(frozen=True)
class Draw:
    variant: Variant
    places: list[Any]
    """The arguments, with a `TensorPlace` for each tensor."""
    memory: torch.Tensor
    arguments: list[Any]

    @cached_property
    def pickled_places(self) -> bytes:
        return pickle.dumps(self.places)


def packed_bytes(arguments: Sequence[Any]) -> int:
    return sum(round_up(tensor.nbytes) for tensor in tensors_in(arguments))


def pack(arguments: list[Any], variant: Variant, memory: torch.Tensor) -> Draw:
    offset = 0
    packed: list[torch.Tensor] = []

    def store(tensor: torch.Tensor) -> TensorPlace:
        nonlocal offset
        place = place_at(offset, tensor)
        offset += round_up(tensor.nbytes)
        packed.append(tensor_at(memory, place).copy_(tensor))
        return place

    places = map_leaves(arguments, torch.Tensor, store)
    for tensor, change in zip(packed, variant, strict=True):
        if change.signed:
            tensor.mul_(torch.empty_like(tensor, dtype=torch.int8).random_(0, 2).mul_(2).sub_(1))
        if change.scale != 1:
            tensor.mul_(change.scale)
    remaining = iter(packed)
    return Draw(variant, places, memory, map_leaves(places, TensorPlace, lambda _: next(remaining)))


def is_continuous(tensor: torch.Tensor) -> bool:
    """Whole numbers in a float tensor are a mask, a count or an index, and mean nothing once scaled."""
    if not tensor.is_floating_point() or tensor.element_size() == 1:
        return False
    values = tensor.reshape(-1)
    return any(bool((part != part.round()).any()) for part in (values[:SAMPLE], values))


def has_both_signs(tensor: torch.Tensor) -> bool:
    lowest, highest = tensor.aminmax()
    return bool(lowest < 0 < highest)


def nudged(arguments: list[Any], continuous: set[int]) -> list[Any]:
    """Each value moved by about a rounding error."""
    chosen = {id(tensor) for position, tensor in enumerate(tensors_in(arguments)) if position in continuous}

    def nudge(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in chosen:
            return tensor
        size = torch.finfo(tensor.dtype).eps * (4 if tensor.element_size() > 2 else 1)
        return torch.empty_like(tensor).uniform_(-1, 1).mul_(size).mul_(tensor).add_(tensor)

    moved: list[Any] = map_leaves(arguments, torch.Tensor, nudge)
    return moved
