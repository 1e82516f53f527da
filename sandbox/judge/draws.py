"""One call's inputs: drawn by the task, varied by us, and packed as the arena holds them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from agent_env.sandbox.contract.arena import dtype_name, round_up, tensors_at
from agent_env.sandbox.contract.messages import TensorPlace
from agent_env.sandbox.contract.pickling import pickle_places
from agent_env.sandbox.contract.rules import LARGE_SCALE, SMALL_SCALE
from agent_env.sandbox.contract.trees import map_leaves, tensors_in
from agent_env.sandbox.judge.tensors import chunks

SAMPLE = 4096


@dataclass(frozen=True)
class Change:
    signed: bool = False
    scale: float = 1.0

    def __str__(self) -> str:
        return " and ".join(["mixed signs"] * self.signed + [f"scaled by {self.scale:.3g}"] * (self.scale != 1))


UNCHANGED = Change()
# In the order in which they are handed to the inputs. An input that can't have signs still gets the scales.
SIGNED_CHANGES = (Change(signed=True), Change(True, LARGE_SCALE), Change(True, SMALL_SCALE))
UNSIGNED_CHANGES = (UNCHANGED, Change(False, LARGE_SCALE), Change(False, SMALL_SCALE))

Variant = tuple[Change, ...]
"""A change for each input tensor. Tensors that share a storage share the first one's."""


def describe_variant(variant: Variant, names: Sequence[str]) -> str:
    pairs = zip(names, variant, strict=True)
    changes = [f"`{name}` {'with ' * change.signed}{change}" for name, change in pairs if change != UNCHANGED]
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
        return pickle_places(self.places)

    def tensor_places(self) -> list[TensorPlace]:
        found: list[TensorPlace] = []
        map_leaves(self.places, TensorPlace, found.append)
        return found


def sharing_storage(tensors: Sequence[torch.Tensor]) -> list[list[int]]:
    """The tensors' positions, in a group for each storage."""
    groups: dict[object, list[int]] = {}
    for at, tensor in enumerate(tensors):
        groups.setdefault(tensor.untyped_storage().data_ptr() if tensor.numel() else ("empty", at), []).append(at)
    return list(groups.values())


def _used_bytes(tensors: Sequence[torch.Tensor], group: list[int]) -> int:
    """From the start of their storage to the last element of any of them."""

    def end(tensor: torch.Tensor) -> int:
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        return (int(tensor.storage_offset()) + last + 1) * tensor.element_size() if tensor.numel() else 0

    return max(end(tensors[at]) for at in group)


def packed_bytes(arguments: Sequence[Any], only: Collection[int] | None = None) -> int:
    """Of all storages, or of those that hold a tensor at one of these positions."""
    tensors = tensors_in(arguments)
    groups = [group for group in sharing_storage(tensors) if only is None or any(at in only for at in group)]
    return sum(round_up(_used_bytes(tensors, group)) for group in groups)


def pack(arguments: list[Any], variant: Variant, memory: torch.Tensor, first: Collection[int] = ()) -> Draw:
    """Whole storages are copied, so strides, offsets and aliasing are kept. Those of the tensors in `first` lead."""
    tensors = tensors_in(arguments)
    if len(tensors) != len(variant):
        raise ValueError(f"get_inputs() gives {len(variant)} tensors on one draw and {len(tensors)} on another")
    offset, found = 0, {}
    for group in sorted(sharing_storage(tensors), key=lambda group: not any(at in first for at in group)):
        size, leader, change = _used_bytes(tensors, group), tensors[group[0]], variant[group[0]]
        block = memory[offset : offset + size].copy_(whole_storage(leader, torch.uint8)[:size])
        if change != UNCHANGED:
            _apply(change, block.view(leader.dtype))
        for at in group:
            tensor = tensors[at]
            found[at] = TensorPlace(
                offset=offset,
                shape=tuple(tensor.shape),
                stride=tensor.stride(),
                dtype=dtype_name(tensor.dtype),
                storage_offset=int(tensor.storage_offset()) if size else 0,
                storage_bytes=size,
            )
        offset += round_up(size)
    in_order = (found[at] for at in range(len(tensors)))
    places = map_leaves(arguments, torch.Tensor, lambda _: next(in_order))
    return Draw(variant, places, memory, tensors_at(memory, places))


def _apply(change: Change, values: torch.Tensor) -> None:
    if change.signed:
        values.mul_(torch.empty_like(values, dtype=torch.int8).random_(0, 2).mul_(2).sub_(1))
    if change.scale != 1:
        values.mul_(change.scale)


def whole_storage(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def map_storages(
    arguments: Sequence[Any], positions: Collection[int], change: Callable[[torch.Tensor], torch.Tensor]
) -> list[Any]:
    """The arguments with their layout, over changed copies of the storages that the tensors at `positions` have."""
    tensors = tensors_in(arguments)
    views = {id(tensor): tensor.data for tensor in tensors}
    for group in sharing_storage(tensors) if positions else ():
        changed: dict[torch.dtype, torch.Tensor] = {}
        for tensor in [tensors[at] for at in group] if any(at in positions for at in group) else ():
            if tensor.dtype not in changed:
                changed[tensor.dtype] = change(whole_storage(tensor, tensor.dtype))
            view = changed[tensor.dtype].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            views[id(tensor)] = view.data  # with a version counter of its own
    mapped: list[Any] = map_leaves(list(arguments), torch.Tensor, lambda tensor: views[id(tensor)])
    return mapped


def is_continuous(tensor: torch.Tensor) -> bool:
    """Whole numbers in a float tensor are a mask, a count or an index, and mean nothing once scaled."""
    if not tensor.is_floating_point() or tensor.element_size() == 1:
        return False
    values = tensor.reshape(-1)
    return any(bool((part != part.round()).any()) for part in (values[:SAMPLE], values))


def has_both_signs(tensor: torch.Tensor) -> bool:
    lowest, highest = tensor.aminmax()
    return bool(lowest < 0 < highest)


def jittered(values: torch.Tensor, share: float) -> torch.Tensor:
    """Each moved by up to this share of itself. That is below 1, so no sign changes."""
    moved = torch.empty_like(values).uniform_(-share, share).mul_(values).add_(values)
    return moved.where(_stays_in_range(moved, values), values)


def kept_in_range(moved: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Each that has left its range, or changed its sign, is put back."""
    return moved.where(_stays_in_range(moved, values) & (moved.signbit() == values.signbit()), values)


def _stays_in_range(moved: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A probability stays one, a fraction stays below 1, and nothing stops being finite."""
    # 1 for a value of at most 1, and else infinite. Arithmetic is several times quicker than masks on a CPU.
    limit = values.abs().sub_(1).clamp_(min=0).sign_().neg_().add_(1).reciprocal_()
    return moved.abs() < limit


def perturbed(arguments: list[Any], continuous: set[int], tf32: bool) -> list[Any]:
    """Each value moved by about a rounding error."""

    def perturb(values: torch.Tensor) -> torch.Tensor:
        dtype = torch.float16 if tf32 and values.dtype == torch.float32 else values.dtype
        share, moved = torch.finfo(dtype).eps * (4 if dtype.itemsize > 2 else 1), torch.empty_like(values)
        for part, target in zip(chunks(values), chunks(moved), strict=True):
            target.copy_(jittered(part, share))
        return moved

    return map_storages(arguments, continuous, perturb)
