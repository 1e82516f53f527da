"""Gets a model's outputs into the arena, where the judge can take them."""

import ctypes
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from agent_env.records import Device
from agent_env.sandbox.contract.arena import POISON, Arena, dtype_name, tensor_at
from agent_env.sandbox.contract.messages import MAX_STRUCTURE_CHARS, ArenaPlan, OutputLayout, TensorPlace
from agent_env.sandbox.contract.trees import flatten_results, is_dense

NOWHERE = -1
Call = tuple[str, list[torch.Tensor]]


class Outputs:
    """`keep` and `offsets` run on the clock, so their usual path does very little."""

    def __init__(self, arena: Arena, plan: ArenaPlan, device: Device) -> None:
        self.arena, self.plan, self.device = arena, plan, device
        self.base = arena.memory.data_ptr()
        self.replaced: Mapping[str, tuple[str, ...]] = {}
        self.heap_start, self.heap_end = self.base + plan.heap_start, self.base + plan.copies_start
        self.calls: list[Call] = []
        self.always_copy = False
        self._pool: Any = None
        self._kept_alive: list[Any] = []
        self._copies: dict[tuple[int, int, torch.Size, torch.dtype], torch.Tensor] = {}

    def allocate_in_heap(self, support_library: Path) -> None:
        """From now on. What the model made before, such as caches and CUDA graphs, stays in ordinary memory."""
        if not self._kept_alive:
            self._open_heap(support_library)
            if self.device == "cuda":
                self._kept_alive.append(routing := torch.cuda.use_mem_pool(self._pool))
                routing.__enter__()

    def heap_for_graphs(self, support_library: Path) -> Any:
        """As a pool to capture into. Nothing else then lands in it, since a pool takes from one source at a time."""
        if not self._kept_alive:
            self._open_heap(support_library)
        return self._pool

    def _open_heap(self, support_library: Path) -> None:
        self._kept_alive.append(support := ctypes.CDLL(str(support_library)))
        heap = ctypes.c_void_p(self.heap_start), ctypes.c_size_t(self.plan.heap_bytes)
        if self.device == "cpu":
            support.agent_env_use_host_heap(*heap)
            return
        torch.cuda.empty_cache()
        support.agent_env_use_device_heap(*heap, support.cudaMalloc, support.cudaFree)
        segments = ("agent_env_take_segment", "agent_env_give_back_segment")
        allocator = torch.cuda.memory.CUDAPluggableAllocator(str(support_library), *segments)
        self._kept_alive.append(allocator)
        self._pool = torch.cuda.MemPool(allocator.allocator())

    def keep(self, output: Any, arguments: Sequence[Any] = ()) -> None:
        if type(output) is torch.Tensor and not self.replaced:
            structure, leaves = "Tensor", [output]
        else:
            leaves = []
            structure = flatten_results(output, arguments, self.replaced, leaves)
        for number, leaf in enumerate(leaves):
            if self.always_copy or not self._in_place(leaf):
                leaves[number] = self._copy(leaf, number)
        self.calls.append((structure, leaves))

    def offsets(self) -> bytes:
        count, base = len(self.plan.output_bytes), self.base
        found, of_empty = array("q"), self.heap_end  # an empty tensor has no address, so any in bounds will do
        for _, leaves in self.calls:
            found.extend(
                [(leaf.data_ptr() or of_empty) - base for leaf in leaves] if len(leaves) == count else [NOWHERE] * count
            )
        return found.tobytes()

    def layouts(self) -> tuple[tuple[OutputLayout, ...], tuple[int, ...]]:
        numbers: dict[tuple[Any, ...], int] = {}
        of_call = []
        for structure, leaves in self.calls:
            shapes = tuple(tuple(leaf.shape) for leaf in leaves)
            key = (
                structure[:MAX_STRUCTURE_CHARS],
                shapes,
                tuple(leaf.stride() for leaf in leaves),
                tuple(leaf.dtype for leaf in leaves),
            )
            of_call.append(numbers.setdefault(key, len(numbers)))
        layouts = tuple(
            OutputLayout(structure=structure, shapes=shapes, strides=strides, dtypes=tuple(map(dtype_name, dtypes)))
            for structure, shapes, strides, dtypes in numbers
        )
        return layouts, tuple(of_call)

    def release(self) -> None:
        # All of a round's outputs were alive at once, so two calls share an address only if the model reuses it.
        addresses = [address for _, leaves in self.calls for address in {t.data_ptr() for t in leaves if t.numel()}]
        self.always_copy |= len(set(addresses)) < len(addresses)
        sizes = [leaf.nbytes for leaf in self.calls[0][1]] if len(self.calls) == 1 else []
        self.calls = []
        # The next outputs will get these blocks. Asking the allocator for them spares any that the model still holds.
        for block in [torch.empty(size, dtype=torch.uint8, device=self.device) for size in sizes]:
            block.fill_(POISON)

    def _in_place(self, leaf: torch.Tensor) -> bool:
        if type(leaf) is not torch.Tensor or leaf.is_conj():
            return False
        address = leaf.data_ptr()
        # In the heap, or among the inputs: a model that works in place must not pay for a copy that others are spared.
        in_arena = self.base <= address < self.heap_end and address % 16 == 0
        return in_arena and (leaf.is_contiguous() or is_dense(tuple(leaf.shape), leaf.stride()))

    def _copy(self, leaf: torch.Tensor, number: int) -> torch.Tensor:
        rooms = self.plan.output_bytes
        key = len(self.calls), number, leaf.shape, leaf.dtype
        if (target := self._copies.get(key)) is None:
            if number >= len(rooms) or leaf.nbytes > rooms[number]:
                return leaf  # it can't be right, and its shape will say so
            offset = self.plan.copies_start + len(self.calls) * sum(rooms) + sum(rooms[:number])
            stride = torch.empty(leaf.shape, device="meta").stride()
            place = TensorPlace(offset=offset, shape=tuple(leaf.shape), stride=stride, dtype=dtype_name(leaf.dtype))
            target = self._copies[key] = tensor_at(self.arena.memory, place)
        target.copy_(leaf)
        return target
