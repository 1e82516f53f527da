"""Which elements of each buffer are needed, at one moment of a call."""

from collections.abc import Iterator, Sequence
from typing import Literal

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.trees import is_dense
from agent_env.sandbox.judge.bound.trace import Buffer, View
from agent_env.sandbox.judge.tensors import chunks

Mask = torch.Tensor | Literal[True]
"""Booleans that broadcast with a tensor, or True for all of it. Most masks are True, which costs nothing."""
Reads = Iterator[tuple[View, Mask]]


class Demand:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.masks: dict[Buffer, Mask] = {}

    def add(self, view: View, mask: Mask) -> None:
        if self.masks.get(view.buffer) is True or not view.numel:
            return
        if mask is not True:
            elements = without_repeats(self._elements(view))
            elements.bitwise_or_(_reduced_to(mask.to(self.device), elements.shape[:-1]).unsqueeze(-1))
        elif _covers(view):
            self.masks[view.buffer] = True
        else:
            without_repeats(self._elements(view)).fill_(True)

    def take(self, view: View) -> Mask | None:
        """For a view that an operator writes: what is needed of it, in its shape. Before that, nothing was."""
        if (held := self.masks.get(view.buffer)) is None or not view.numel:
            return None
        if held is True and _covers(view):
            return self.masks.pop(view.buffer)
        elements = self._elements(view)
        mask = elements.any(-1) if elements.shape[-1] > 1 else elements[..., 0]
        taken: Mask | None = True if held is True or mask.all() else mask.clone() if mask.any() else None
        if _covers(view):
            del self.masks[view.buffer]
        else:
            without_repeats(elements).fill_(False)
        return taken

    def bytes_of(self, buffer: Buffer) -> int:
        if (mask := self.masks.get(buffer)) is None:
            return 0
        return buffer.nbytes if mask is True else _count(mask) * buffer.unit

    def drop(self, view: View, unneeded: torch.Tensor) -> None:
        if (mask := self.take(view)) is not None:
            self.add(view, both(mask, ~unneeded))

    def _elements(self, view: View) -> torch.Tensor:
        """The view's part of its buffer's mask. A last dimension runs over the units of one element."""
        buffer, held = view.buffer, self.masks.get(view.buffer)
        if not isinstance(held, torch.Tensor):
            held = torch.full((buffer.nbytes // buffer.unit,), held is True, device=self.device)
            self.masks[buffer] = held
        units = view.dtype.itemsize // buffer.unit
        return held.as_strided((*view.shape, units), (*(step * units for step in view.stride), 1), view.offset * units)


def both(mask: Mask, other: torch.Tensor) -> torch.Tensor:
    return other if mask is True else mask & other.to(mask.device)


def any_over(mask: Mask, dimensions: Sequence[int]) -> Mask:
    return mask if mask is True or not dimensions else mask.any(tuple(dimensions), keepdim=True)


def share_of(mask: Mask) -> float:
    return 1.0 if mask is True else _count(mask) / mask.numel()


def _count(mask: torch.Tensor) -> int:
    """In chunks, since a GPU widens each boolean to eight bytes to count it."""
    return sum(int(part.count_nonzero()) for part in chunks(mask))


def compact_copy(tensor: torch.Tensor) -> torch.Tensor:
    return without_repeats(tensor).clone().expand(tensor.shape)


def without_repeats(tensor: torch.Tensor) -> torch.Tensor:
    if all(tensor.stride()):
        return tensor
    shape = [size if step else min(size, 1) for size, step in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.as_strided(shape, tensor.stride())


def _reduced_to(mask: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """An element that is broadcast is needed if any of its copies is."""
    if (extra := mask.dim() - len(shape)) > 0:
        mask = mask.any(tuple(range(extra)))
    repeated = tuple(at for at in range(-mask.dim(), 0) if shape[at] == 1 < mask.shape[at])
    return mask.any(repeated, keepdim=True) if repeated else mask


def _covers(view: View) -> bool:
    if view.distinct * view.dtype.itemsize != view.buffer.nbytes:
        return False
    shape = tuple(size if step else 1 for size, step in zip(view.shape, view.stride, strict=True))
    return is_dense(shape, view.stride)
