"""Records a call's operators, with the memory that each reads and writes. It holds none of that memory."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch

from agent_env.sandbox.contract.operators import OperatorMode, bind, name_of, takes_only_the_shape
from agent_env.sandbox.contract.trees import map_leaves, tensors_in

MAX_NOTED_BYTES = 512 << 20


@dataclass(eq=False)
class Buffer:
    """One storage."""

    nbytes: int = 0
    unit: int = 16
    """The size of the smallest element as which it is ever seen."""
    varies: bool = False
    """Whether it depends on inputs that change. If not, a submission can work it out once."""
    is_mask: bool = False
    """Whether it was made from nothing but booleans and constants."""


@dataclass(frozen=True)
class View:
    """One tensor, at the moment of an operator."""

    buffer: Buffer
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    varies: bool
    is_mask: bool

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct(self) -> int:
        """Its elements, without those that broadcasting repeats."""
        return math.prod(size for size, step in zip(self.shape, self.stride, strict=True) if step)


@dataclass
class Operation:
    name: str
    is_pointwise: bool
    arguments: dict[str, Any]
    """By their names in the schema, with a `View` for each tensor."""
    operands: list[View]
    written: list[View]
    notes: dict[str, Any]
    """What was kept of the operands' values, such as indices. Empty if there was no room."""

    @property
    def varies(self) -> bool:
        return any(each.varies for each in self.operands)


TakeNotes = Callable[[Operation, dict[str, Any]], dict[str, Any]]
"""From an operation that is about to run, and its real arguments."""


class OperatorTrace(OperatorMode):
    """Past its deadline it only lets the call finish, and is no longer complete."""

    def __init__(self, changing: Iterable[torch.Tensor], take_notes: TakeNotes, deadline: float) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.is_complete, self.noted_bytes = True, 0
        self._take_notes, self._deadline = take_notes, deadline
        self._buffers = WeakKeyDictionary[torch.UntypedStorage, Buffer]()
        for tensor in changing:
            buffer = self.view_of(tensor).buffer
            buffer.varies, buffer.is_mask = True, tensor.dtype == torch.bool

    def view_of(self, tensor: torch.Tensor) -> View:
        if not _is_plain(tensor):
            return View(Buffer(), (0,), (1,), 0, tensor.dtype, varies=True, is_mask=False)
        storage = tensor.untyped_storage()
        buffer = self._buffers.setdefault(storage, Buffer())
        buffer.nbytes, buffer.unit = max(buffer.nbytes, storage.nbytes()), min(buffer.unit, tensor.element_size())
        place = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return View(buffer, *place, tensor.dtype, buffer.varies, buffer.is_mask)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operator = kwargs or {}, _operator(func)
        self.is_complete &= time.monotonic() < self._deadline
        if operator.is_view or not self.is_complete:
            return func(*args, **kwargs)
        given = bind(func, args, kwargs)
        op = Operation(operator.name, operator.is_pointwise, {}, [], [], {})
        for name, value in given.items():
            is_read = not operator.takes_only_the_shape and name not in operator.only_written
            op.arguments[name] = self._with_views(value, op.operands if is_read else [])
        if self.noted_bytes < MAX_NOTED_BYTES:
            with suppress(Exception):  # then the operator is taken to need less
                op.notes = self._take_notes(op, given)
            self.noted_bytes += sum(each.untyped_storage().nbytes() for each in tensors_in(op.notes))
        result = func(*args, **kwargs)
        changed = tensors_in([given[name] for name in operator.written]) if operator.written else tensors_in(result)
        varies, is_mask = op.varies, all(each.is_mask or not each.varies for each in op.operands)
        for view in map(self.view_of, changed):
            view.buffer.varies |= varies
            view.buffer.is_mask = is_mask or view.dtype == torch.bool
            op.written.append(view)
        self.operations.append(op)
        return result

    def _with_views(self, value: Any, found: list[View]) -> Any:
        def add(tensor: torch.Tensor) -> View:
            found.append(self.view_of(tensor))
            return found[-1]

        return map_leaves(value, torch.Tensor, add) if isinstance(value, torch.Tensor | list | tuple) else value


@dataclass(frozen=True)
class _Operator:
    name: str
    written: tuple[str, ...]
    only_written: tuple[str, ...]
    is_view: bool
    is_pointwise: bool
    takes_only_the_shape: bool


@cache
def _operator(func: Any) -> _Operator:
    name, arguments = name_of(func), func._schema.arguments
    overwrites = name in ("copy", "fill", "zero")
    # An operator that works in place doesn't always carry the tags of its twin.
    twin = getattr(getattr(torch.ops.aten, name, None), func._overloadname, func)
    return _Operator(
        name=name,
        written=tuple(each.name for each in arguments if each.is_write),
        only_written=tuple(each.name for each in arguments if each.is_out or (overwrites and each.name == "self")),
        is_view=func.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in func.tags,
        is_pointwise=torch.Tag.pointwise in (*func.tags, *twin.tags) or name in ("copy", "_to_copy", "floor_divide"),
        takes_only_the_shape=takes_only_the_shape(name),
    )


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested
